"""Running studies into their tables, reading those back, and judging the claims."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..analysis.scores import ALL_TASKS
from ..execution.conditions import job_conditions
from ..execution.keys import RunKeys
from ..execution.pool import Pool
from ..execution.store import Store
from ..storage.results import Table, read_manifest
from . import STUDIES
from .study import VALIDITY, Claim, Row

_AUDITED = ("bcp", "bcp-constrained", "pevi")


def file_stem(name: str) -> str:
    return f"study_{name}"


def table_name(study: str) -> str:
    return f"{file_stem(study)}.csv"


def run_studies(
    names: Sequence[str],
    seeds: range,
    pool: Pool,
    store: Store,
    keys: RunKeys,
    say: Callable[[str], None],
) -> dict[str, pd.DataFrame | None]:
    """Every study's table, by its file's name. It is None for a study that wasn't asked for."""
    jobs = {
        (name, part): keys.of_study(STUDIES[name].measure, part, seeds)
        for name in names
        for part in STUDIES[name].parts
    }
    parts = {job: store.load(key) for job, key in jobs.items()}
    waiting = {pool.submit(_measure, *job, seeds): job for job in jobs if parts[job] is None}
    while waiting:
        say(f"studies: {len(jobs) - len(waiting)}/{len(jobs)} parts")
        job = waiting.pop(finished := pool.first_finished(list(waiting)))
        parts[job] = pool.result(finished)
        store.save(jobs[job], parts[job])
    tables: dict[str, pd.DataFrame | None] = dict.fromkeys(map(table_name, STUDIES))
    for name in names:
        rows = [row for part in STUDIES[name].parts for row in parts[name, part]]
        tables[table_name(name)] = pd.DataFrame(rows)
    return tables


def read_studies(folder: Path) -> dict[str, pd.DataFrame]:
    """The tables of the studies that the manifest lists. With no manifest, all that are found."""
    listed, tables = read_manifest(folder).get("experiment", {}).get("studies", STUDIES), {}
    for name, study in STUDIES.items():
        if name in listed and (path := folder / table_name(name)).is_file():
            key = [*study.names, *study.places, "seed"]
            table = Table(path, [*key, *study.numbers], key)
            tables[name] = table.with_numbers([*study.places, "seed", *study.numbers])
    return tables


def claims_table(studies: Mapping[str, pd.DataFrame], audit: pd.DataFrame) -> pd.DataFrame:
    claims = [(c, name) for name, rows in studies.items() for c in STUDIES[name].claims(rows)]
    pooled = audit[(audit["task"] == ALL_TASKS) & audit["agent"].isin(_AUDITED)]
    for row in pooled.to_dict("records") if studies else ():
        text = f"8. share of {row['agent']}'s estimates below the truth, at its default"
        measured = row["validity"], row["validity_low"], row["validity_high"]
        claims.append((Claim(text, "at least", VALIDITY, measured), "audit"))
    rows = [(c.text, f"{c.side} {c.bound:.3g}", *c.measured, c.verdict, at) for c, at in claims]
    columns = ["claim", "predicted", "measured", "ci_low", "ci_high", "verdict", "study"]
    return pd.DataFrame(rows, columns=columns)


def _measure(name: str, part: Any, seeds: range) -> list[Row]:
    with job_conditions():
        return list(STUDIES[name].measure(part, seeds))
