"""Runs made ready for statistics: one number for each, and the groups that can be ranked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...envs.types import Array
from ..storage.results import LEVEL
from .kinds import kind_by_name
from .paired import Differences
from .statistics import Statistic, mean, with_interval

ALL_TASKS, EXACT_TASKS = "all", "exact tasks"
#: Under this many seeds, an interval is too narrow to stand without the seeds beside it.
FEW_SEEDS = 10
_FEWEST_FAMILIES = 4
#: The columns that identify a cell. `level` numbers the combinations of sweeps.
CELL = ["task", "level", "seed"]


def scored(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that were attempted, each with a `result` in its task's `metric`.

    A run that gave no policy gets the `lowest` result of its task, so failing never helps.
    """
    runs = runs[runs["status"] != "skipped"]
    has_scores = runs[["score", "behavior_score"]].notna().any(axis=1)
    has_scores = has_scores.groupby(runs["task"]).transform("any")
    result = runs["score"].where(has_scores, runs["return"])
    baseline = runs["behavior_score"].where(has_scores, runs["behavior_return"])
    candidates = pd.concat([result, baseline, has_scores.map({True: 0.0, False: np.nan})], axis=1)
    lowest = candidates.min(axis=1).groupby(runs["task"]).transform("min")
    # A run that was lost never reported its class.
    classes = runs["function_class"].groupby([runs["task"], runs["agent"]]).transform("max")
    told = zip(runs["kind"], runs["method"], runs["params"], strict=True)
    return runs.assign(
        kind=[kind or kind_by_name(method, params) for kind, method, params in told],
        level=runs.groupby(LEVEL).ngroup(),
        metric=has_scores.map({True: "score", False: "return"}),
        result=result.fillna(lowest),
        baseline=baseline,
        lowest=lowest,
        in_family=runs["instance"].groupby(runs["task"]).transform("nunique") > 1,
        function_class=classes.replace("", "other"),
    )


def are_families(runs: pd.DataFrame) -> bool:
    """Whether the tasks stand for others, so that intervals and ranks allow for their choice."""
    return "in_family" in runs and runs["task"][runs["in_family"]].nunique() >= _FEWEST_FAMILIES


def summarise(
    statistic: Statistic, runs: pd.DataFrame, values: ArrayLike | None = None
) -> tuple[Any, Any, Any]:
    """A statistic of each run's `result`, or of its entry in `values`, with its interval."""
    numbers = np.asarray(runs["result"] if values is None else values, dtype=float)
    return summariser(statistic, runs)(numbers)


def summariser(statistic: Statistic, runs: pd.DataFrame) -> Callable[[Array], tuple[Any, Any, Any]]:
    """`summarise`, for many sets of values on the same runs."""
    cells = _cells(runs)
    over_tasks = bool(cells[0].any()) and are_families(runs)
    return lambda numbers: _summary(statistic, numbers, cells, over_tasks)


def summarise_each(
    statistic: Statistic, runs: pd.DataFrame, by: list[str]
) -> dict[Any, tuple[Any, Any, Any, int]]:
    """`summarise`, and the number of runs, for each group within one task. It is far quicker."""
    numbers, cells = runs["result"].to_numpy(float), _cells(runs)
    return {
        key: (*_summary(statistic, numbers[rows], [own[rows] for own in cells]), len(rows))
        for key, rows in runs.groupby(by).indices.items()
    }


def _cells(runs: pd.DataFrame) -> list[Array]:
    """Each run's task, level and seed. Tasks are numbered, since comparing their names is slow."""
    return [runs["task"].factorize(sort=True)[0], runs["level"].to_numpy(), runs["seed"].to_numpy()]


def _summary(
    statistic: Statistic, numbers: Array, cells: list[Array], over_tasks: bool = False
) -> tuple[Any, Any, Any]:
    tasks, levels, seeds = cells
    strata = []
    for task in np.unique(tasks):
        own = tasks == task
        rows, columns = (np.unique(key[own], return_inverse=True)[1] for key in (seeds, levels))
        strata.append(np.full((rows.max() + 1, columns.max() + 1), np.nan))
        strata[-1][rows, columns] = numbers[own]
    if statistic is mean and not any(np.isnan(table).any() for table in strata):
        strata = [table.mean(axis=1, keepdims=True) for table in strata]  # the same, but sooner
    return with_interval(statistic, strata, over_tasks=over_tasks)


def paired_differences(
    runs: pd.DataFrame, *, these_tasks: bool = False
) -> tuple[list[str], Differences]:
    """The agents, who must have run on the same cells, and the differences between their means.

    For `these_tasks` alone, only the seeds count as drawn, even if the tasks are families.
    """
    by_seed = runs.pivot_table("result", ["task", "seed"], "agent")
    tasks = [own.to_numpy() for _, own in by_seed.groupby("task")]
    if are_families(runs) and not these_tasks:
        tasks = [np.array([table.mean(axis=0) for table in tasks])]
    return list(by_seed.columns), Differences.of(tasks)


def named_groups(manifest: Mapping[str, Any]) -> dict[str, list[str]]:
    """The tasks in each of an experiment's `groups`, and in each task's own combination of them."""
    named = defaultdict(list)
    for task in manifest.get("experiment", {}).get("tasks", ()):
        own = task.get("groups", [])
        for name in dict.fromkeys([*own[:1], ", ".join(own), *own]) if own else ():
            named[name].append(task["label"])
    return named


def groups(runs: pd.DataFrame, named: Mapping[str, list[str]]) -> dict[str, pd.DataFrame]:
    """The `named` groups, all tasks, the exact ones, each class, and each task.

    A group's agents ran on the same cells, so tasks are pooled only where the same agents ran on
    them. A group that repeats one is left out.
    """
    tasks = {str(name): on_shared_cells(own) for name, own in runs.groupby("task")}
    pooled = {}
    known = {tuple(own.index) for own in tasks.values()}
    for name, own in _pools(runs[runs["metric"] == "score"], named):
        shared = on_shared_cells(own)
        if shared["agent"].nunique() > 1 and tuple(shared.index) not in known:
            known.add(tuple(shared.index))
            pooled[name] = shared
    return pooled | {name: own for name, own in tasks.items() if len(own)}


def _pools(
    runs: pd.DataFrame, named: Mapping[str, list[str]]
) -> Iterator[tuple[str, pd.DataFrame]]:
    is_exact = runs["concentrability"].notna().groupby(runs["task"]).transform("any")
    chosen = [(name, runs[runs["task"].isin(tasks)]) for name, tasks in named.items()]
    for title, own in (*chosen, (ALL_TASKS, runs), (EXACT_TASKS, runs[is_exact])):
        yield title, own[own.groupby("agent")["task"].transform("nunique") == own["task"].nunique()]
    classes = [(f"{name} class", own) for name, own in runs.groupby("function_class")]
    for title, own in [("every class", runs), *classes]:
        fields = defaultdict(list)
        for task, agents in own.groupby("task")["agent"]:
            fields[frozenset(agents)].append(str(task))
        for tasks in fields.values():
            where = f" on {', '.join(tasks)}" if len(fields) > 1 else ""
            yield title + where, own[own["task"].isin(tasks)]


def on_shared_cells(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs.groupby(CELL)["agent"].transform("nunique") == runs["agent"].nunique()]
