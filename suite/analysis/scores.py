"""Runs made ready for statistics: one number for each, and the groups that can be ranked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...envs.types import Array
from ..storage.results import LEVEL
from .kinds import kind_by_name
from .paired import Comparison
from .sampling import MANY_LEVELS, Sample, levels_of
from .statistics import Statistic, Summary

ALL_TASKS, EXACT_TASKS = "all", "exact tasks"
#: Under this many seeds, each is shown beside their interval, which assumes that none is odd.
FEW_SEEDS = 10
_FEWEST_FAMILIES = 4
#: The columns that identify a cell. `level` numbers the combinations of sweeps.
CELL = ["task", "level", "seed"]
#: A column that is true of runs which were chosen by other seeds' scores, and so depend on them.
CROSS_VALIDATED = "cross_validated"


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


def sample_of(cells: pd.DataFrame, *, these_tasks: bool = False) -> Sample:
    """The design of these runs. Enough families stand for others, unless `these_tasks` is set.

    At a few levels, one family is often far from the rest, and no interval over families covers.
    """
    tasks, seeds = cells["task"].factorize()[0], cells["seed"].factorize(sort=True)[0]
    families = cells["task"][_is_marked(cells, "in_family")].nunique()
    are_enough = families >= _FEWEST_FAMILIES and levels_of(tasks, seeds) >= MANY_LEVELS
    return Sample.of(
        tasks,
        seeds,
        over_tasks=are_enough and not these_tasks,
        is_independent=not _is_marked(cells, CROSS_VALIDATED).any(),
    )


def _is_marked(runs: pd.DataFrame, column: str) -> Array:
    return runs[column].eq(True).to_numpy() if column in runs else np.zeros(len(runs), bool)


def summarise(statistic: Statistic, runs: pd.DataFrame, values: ArrayLike | None = None) -> Summary:
    """A statistic of each run's `result`, or of its entry in `values`. NaN is left out."""
    numbers = np.asarray(runs["result"] if values is None else values, dtype=float)
    if not (known := np.isfinite(numbers)).any():
        return np.nan, np.nan, np.nan
    return statistic(sample_of(runs if known.all() else runs[known]), numbers[known])


def summarise_each(
    statistic: Statistic, runs: pd.DataFrame, by: list[str]
) -> dict[Any, tuple[Any, Any, Any, int]]:
    """`summarise`, and the number of runs, for each group within one task. It is far quicker."""
    numbers, chosen = runs["result"].to_numpy(float), _is_marked(runs, CROSS_VALIDATED)
    seeds, summaries = runs["seed"].to_numpy(), {}
    for key, rows in runs.groupby(by).indices.items():
        sample = Sample.of(np.zeros(len(rows)), seeds[rows], is_independent=not chosen[rows].any())
        summaries[key] = (*statistic(sample, numbers[rows]), len(rows))
    return summaries


def comparison_of(runs: pd.DataFrame, *, these_tasks: bool = False) -> tuple[list[str], Comparison]:
    """The agents, who must have run on the same cells, and their results side by side."""
    cells, (rows, agents) = runs.groupby(CELL).ngroup(), runs["agent"].factorize(sort=True)
    scores = np.full((len(agents), cells.max() + 1), np.nan)
    scores[rows, cells] = runs["result"]
    # Each cell once, and as cross-validated if any of its runs is.
    design = runs.iloc[np.unique(cells, return_index=True)[1]].assign(
        **{CROSS_VALIDATED: bool(_is_marked(runs, CROSS_VALIDATED).any())}
    )
    return list(agents), Comparison(sample_of(design, these_tasks=these_tasks), scores)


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
