"""Running studies into their tables, reading those back, and judging the claims."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..analysis.scores import ALL_TASKS
from ..execution.conditions import job_conditions
from ..execution.pool import Pool
from ..execution.store import Store, files_digest, key_of
from ..storage.results import Table, write_table
from . import STUDIES
from .study import Claim, Row

_AUDITED = ("bcp", "bcp-constrained", "pevi")
_VALIDITY = 0.9


def file_stem(name: str) -> str:
    return f"study_{name}"


def run_studies(
    names: Sequence[str],
    seeds: range,
    pool: Pool,
    store: Store,
    folder: Path,
    say: Callable[[str], None],
) -> None:
    code = files_digest(Path(__file__).parent.glob("*.py"))
    keys = {
        (name, part): key_of(code, name, part, seeds.start, seeds.stop)
        for name in names
        for part in STUDIES[name].parts
    }
    waiting = {
        pool.submit(_measure, *job, seeds): job for job, key in keys.items() if not store.load(key)
    }
    while waiting:
        say(f"studies: {len(keys) - len(waiting)}/{len(keys)} parts")
        finished = pool.first_finished(list(waiting))
        store.save(keys[waiting.pop(finished)], pool.result(finished))
    for name in names:
        rows = [row for part in STUDIES[name].parts for row in store.load(keys[name, part])]
        write_table(folder / f"{file_stem(name)}.csv", pd.DataFrame(rows))


def read_studies(folder: Path) -> dict[str, pd.DataFrame]:
    tables = {}
    for name, study in STUDIES.items():
        if (path := folder / f"{file_stem(name)}.csv").is_file():
            key = [*study.names, *study.places, "seed"]
            table = Table(path, [*key, *study.numbers], key)
            tables[name] = table.with_numbers([*study.places, "seed", *study.numbers])
    return tables


def claims_table(studies: Mapping[str, pd.DataFrame], audit: pd.DataFrame) -> pd.DataFrame:
    claims = [claim for name, rows in studies.items() for claim in STUDIES[name].claims(rows)]
    pooled = audit[(audit["task"] == ALL_TASKS) & audit["agent"].isin(_AUDITED)]
    for row in pooled.to_dict("records") if studies else ():
        text = f"8. share of {row['agent']}'s estimates below the truth, at its default"
        measured = row["validity"], row["validity_low"], row["validity_high"]
        claims.append(Claim(text, "at least", _VALIDITY, measured))
    rows = [(c.text, f"{c.side} {c.bound:.3g}", *c.measured, c.verdict) for c in claims]
    columns = ["claim", "predicted", "measured", "ci_low", "ci_high", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def _measure(name: str, part: Any, seeds: range) -> list[Row]:
    with job_conditions():
        return list(STUDIES[name].measure(part, seeds))
