"""What `pessibench verify` does: check a results folder, and recompute a sample of its runs."""

import secrets
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ...algorithms.registry import agent_names
from ...envs.errors import InputError
from ..config.experiment import TaskEntry
from ..config.experiment_file import load_experiment
from ..storage.results import read_manifest, read_runs, runs_file
from ..storage.study_tables import read_studies, table_name
from ..study import study_named
from ..verification.consistency import inconsistencies
from ..verification.plan import Plan, plan_of
from ..verification.recomputing import (
    TOLERANCE,
    disagreements,
    recomputed,
    sample,
    study_disagreements,
)
from ..verification.tables import wrong_tables
from .origin import origin

_MOST_SHOWN = 20


def verify(folder: Path, count: int, seed: int | None, trusted: Path | None) -> int:
    """Returns the exit status. Only the `trusted` experiment file's own code is run."""
    plan, manifest = plan_of(folder), read_manifest(folder)
    seed = secrets.randbelow(10**6) if seed is None else seed  # so that no author can foresee it
    rng = np.random.default_rng(seed)
    print(f"Checking {folder}, with --seed {seed}", flush=True)
    own_tasks = {t.label: t for t in load_experiment(str(trusted)).tasks} if trusted else {}
    faults, unchecked = list[str](), list[str]()
    if any(part.agents for part in plan.parts) or runs_file(folder):
        built = {label: task.built_in() for label, task in plan.tasks.items()}
        entries = own_tasks | {label: entry for label, entry in built.items() if entry}
        runs = read_runs(folder, whole=True)
        faults += inconsistencies(runs, plan, entries)
        able, unchecked = _recomputable(runs, plan, entries)
        largest = runs["return"].abs().groupby(runs["task"]).max().to_dict()
        results = list(recomputed(sample(able, count, rng), entries, largest))
        faults += disagreements(results)
        furthest = max((abs(result.excess) for result in results), default=0)
        print(
            f"Recomputed {len(results):,} of {len(runs):,} runs, from {able['agent'].nunique()} "
            f"agents. The largest difference is {furthest:.2g}, and the tolerance is {TOLERANCE}."
        )
        _say_what_it_lacks(plan)
    faults += [*_wrong_studies(folder, plan, rng), *wrong_tables(folder)]
    for fault in faults[:_MOST_SHOWN]:
        print("differs:", "".join(c if c.isprintable() else "?" for c in fault))
    if faults:
        made, here = (
            f"commit {m.get('commit')!r} and {m.get('cpu')!r}" for m in (manifest, origin())
        )
        print(f"FAILED: {len(faults)} differences. It was made with {made}, and this is {here}.")
    elif unchecked:
        raise InputError(
            f"nothing differs so far, but {', '.join(unchecked)} can't be recomputed without "
            "running its author's code or files. If you trust those, add --run-code, and give "
            "--experiment FILE unless the folder has an experiment.toml"
        )
    else:
        print("It agrees. Its figures and page are not checked: `pessibench report` redraws them.")
    return int(bool(faults))


def _recomputable(
    runs: pd.DataFrame, plan: Plan, entries: dict[str, TaskEntry]
) -> tuple[pd.DataFrame, list[str]]:
    """The runs that can be made again, and the agents and tasks that stand in the way."""
    if any(part.time_limit for part in plan.parts):  # such a failure may be a hang
        runs = runs[runs["status"] != "failed"]
    has_method, has_task = runs["method"].isin(agent_names()), runs["task"].isin(entries)
    unknown = {*runs["agent"][~has_method], *runs["task"][~has_task]}
    return runs[has_method & has_task], sorted(unknown)


def _say_what_it_lacks(plan: Plan) -> None:
    if whole := plan.benchmark:
        wanted, own = (
            {
                (t.label, str(level), s)
                for p in parts
                for t in p.tasks
                for level in t.levels
                for s in p.seeds_of(t)
            }
            for parts in ([whole], plan.parts)
        )
        if own != wanted:
            print(f"It has only {len(own & wanted):,} of the benchmark's {len(wanted):,} cells.")


def _wrong_studies(folder: Path, plan: Plan, rng: np.random.Generator) -> Iterator[str]:
    tables, first = read_studies(folder), plan.parts[0]
    for name in read_manifest(folder).get("experiment", {}).get("studies", ()):
        if not (study := study_named(name)).parts:
            continue
        if name not in tables:
            yield f"{table_name(name)} is missing"
        elif study.trains_networks:
            print(f"The study {name} trains networks, and is not measured again.")
        else:
            seeds = range(first.first_seed, first.first_seed + first.seeds)
            yield from study_disagreements(name, study, tables[name], seeds, rng)
            print(f"Measured a part of the study {name} again.", flush=True)
