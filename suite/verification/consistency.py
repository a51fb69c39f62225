"""The checks that need no training, and so cover every run. Each yields what it finds wrong."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ...envs.coverage.levels import Level
from ..config.experiment import TaskEntry
from ..storage.results import LEVEL
from .plan import Part, Plan, PlannedAgent, PlannedTask

_ROUNDING = 0.01  # in points, far more than a table's eight digits lose
_Cell = tuple[Any, ...]


def run_name(run: Mapping[Any, Any]) -> str:
    agent = f"{run['agent']} {run['setting']}".strip()
    return f"{agent} on {run['task']} at {_cell_name(tuple(run[n] for n in (*LEVEL, 'seed')))}"


def inconsistencies(
    runs: pd.DataFrame, plan: Plan, entries: Mapping[str, TaskEntry]
) -> Iterator[str]:
    """`entries` has the tasks that could be built."""
    yield from _other_tasks(plan)
    yield from _wrong_cells(runs, plan, entries)
    yield from _changing_settings(runs)
    yield from _scores_off_scale(runs)
    if plan.is_submission:
        yield from _unfair_entry(runs)


def _other_tasks(plan: Plan) -> Iterator[str]:
    if plan.benchmark:
        theirs = {task.label: task.model_extra for task in plan.benchmark.tasks}
        for label, task in plan.tasks.items():
            if task.model_extra != theirs.get(label):
                yield f"the task {label} is not the benchmark's"


def _wrong_cells(runs: pd.DataFrame, plan: Plan, entries: Mapping[str, TaskEntry]) -> Iterator[str]:
    asked: dict[tuple[str, str], set[_Cell]] = {}
    for part in plan.parts:
        for task in part.tasks:
            cells = _cells(part, task, runs)
            labels = set(runs["agent"][runs["task"] == task.label])
            for agent in part.agents:
                verdict = _runs_on(agent, task, entries.get(task.label))
                if verdict or (verdict is None and agent.label in labels):
                    asked.setdefault((task.label, agent.label), set()).update(cells)
    own = {agent.label for part in plan.parts for agent in part.agents}
    if any(part.beside for part in plan.parts):  # the rest were copied from another folder
        runs = runs[runs["agent"].isin(own)]
    present = set(zip(runs["task"], runs["agent"], strict=True))
    yield from (f"{agent} has no runs on {task}" for task, agent in sorted(asked.keys() - present))
    for _, rows in runs.groupby(["task", "agent", "setting"]):
        task, agent, setting = rows[["task", "agent", "setting"]].iloc[0]
        found = {_rounded(cell) for cell in rows[[*LEVEL, "seed"]].itertuples(index=False)}
        wanted, subject = asked.get((task, agent), set()), f"{agent} {setting}".strip()
        for fault, odd in (("missing", wanted - found), ("not asked for", found - wanted)):
            if odd:
                example = f"such as {_cell_name(min(odd))}"
                yield f"{subject} on {task}: {len(odd)} of its runs are {fault}, {example}"


def _runs_on(agent: PlannedAgent, task: PlannedTask, entry: TaskEntry | None) -> bool | None:
    """None if that depends on the kind of a task that wasn't built."""
    names = {task.label, (task.model_extra or {}).get("name"), *task.groups}
    if agent.tasks is None or names & set(agent.tasks):
        return True
    return entry.is_among(agent.tasks) if entry else None


def _cells(part: Part, task: PlannedTask, runs: pd.DataFrame) -> set[_Cell]:
    levels: Iterable[tuple[Any, ...]] = (exact := task.exact_levels())
    if any(not level.size and not level.trajectories for level in exact):  # the log decided it
        levels = runs.loc[runs["task"] == task.label, LEVEL].drop_duplicates().itertuples(False)
    return {_rounded((*level, seed)) for level, seed in product(levels, part.seeds_of(task))}


def _rounded(cell: Iterable[Any]) -> _Cell:
    """As runs.csv holds it."""
    return tuple(float(f"{x:.8g}") if isinstance(x, float) else x for x in cell)


def _cell_name(cell: _Cell) -> str:
    *level, seed = cell
    return ", ".join(f"{k} {v}" for k, v in (Level(*level).changes | {"seed": seed}).items())


def _changing_settings(runs: pd.DataFrame) -> Iterator[str]:
    """Runs that were each given their best settings would all recompute."""
    kinds = runs.drop_duplicates(["task", "agent", "setting", "method", "params"])
    changed = kinds[kinds.duplicated(["task", "agent", "setting"])].drop_duplicates("agent")
    for run in changed.to_dict("records"):
        yield f"{run_name(run)}: its method or params differ from its other runs' on that task"


def _unfair_entry(runs: pd.DataFrame) -> Iterator[str]:
    if len(runs.drop_duplicates(["method", "params", "setting"])) > 1:
        yield "a submission has one setting for all cells, but this has several"
    skips = (runs["status"] == "skipped").groupby(runs["task"]).nunique()
    for task in skips.index[skips > 1]:
        yield f"it skips only some cells of {task}, which every rival would then lose too"


def _scores_off_scale(runs: pd.DataFrame) -> Iterator[str]:
    """On one instance of a task, a score is one rising line in the return."""
    off = []
    for _, own in runs.groupby(["task", "instance"]):
        returns, scores = (own[[n, f"behavior_{n}"]].to_numpy() for n in ("return", "score"))
        known = np.isfinite(returns) & np.isfinite(scores)
        if known.any():
            off += [*own.index[(_gaps_from_line(returns, scores, known) > _ROUNDING).any(axis=1)]]
    for run in runs.loc[off].drop_duplicates("agent").to_dict("records"):
        count = (runs["agent"][off] == run["agent"]).sum()
        yield f"{count} scores don't follow from their returns, such as {run_name(run)}"


def _gaps_from_line(x: Any, y: Any, known: Any) -> Any:
    """The line is a median's, so that a few wrong points are the ones to be named."""
    order = np.argsort(x[known])
    xs, ys, half = x[known][order], y[known][order], known.sum() // 2
    steps, rises = xs[half:][:half] - xs[:half], ys[half:][:half] - ys[:half]
    wide = steps > 0.1 * steps.max(initial=0)
    slope = np.median(rises[wide] / steps[wide]) if wide.any() else 0.0
    return np.abs(y - slope * x - np.median(ys - slope * xs))
