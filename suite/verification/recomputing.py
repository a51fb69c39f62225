"""Making a random sample of a folder's runs again, and judging the differences."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ...algorithms import Agent
from ...algorithms.neural import NeuralAgent
from ...algorithms.registry import method_named
from ...algorithms.settings import configured
from ...envs.data.dataset import Dataset
from ...envs.tasks.task import Task, normalised
from ..config.experiment import TaskEntry
from ..execution.conditions import job_conditions
from ..execution.jobs import Cell, RunResult, Training, make_data, run_stack
from ..execution.learning_curves import Member
from ..storage.results import LEVEL
from ..study import Study
from .consistency import run_name

#: In points of score or, where a task has no scores, in hundredths of its largest return.
TOLERANCE = 0.5
_FALSE_ALARMS = 1e-3  # for each agent whose runs are judged by their mean
_NUDGES = 5
_CELL = ["task", *LEVEL, "seed"]


class Recomputed(NamedTuple):
    agent: str
    #: What was stated, and what was found.
    told: str
    #: Stated less found, in the units of TOLERANCE. It is infinite if only one of them has a score.
    excess: float
    #: Whether another CPU's rounding can grow, through gradient steps or a simulator.
    amplifies_rounding: bool


def sample(runs: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """`count` runs of each agent, on few cells, since they can share their data.

    Skipped runs are drawn apart: calling a bad run skipped would take it out of the ranking.
    """
    cells = runs.groupby(_CELL).ngroup()
    shuffled = runs.assign(turn=rng.permutation(len(runs))[cells]).sample(frac=1, random_state=rng)
    ordered = shuffled.assign(again=shuffled.groupby(["turn", "agent"]).cumcount())
    ordered = ordered.sort_values(["again", "turn"], kind="stable")
    return ordered.groupby(["agent", ordered["status"] == "skipped"]).head(count)


def recomputed(
    chosen: pd.DataFrame, entries: Mapping[str, TaskEntry], largest_returns: Mapping[Any, float]
) -> Iterator[Recomputed]:
    for _, rows in chosen.groupby(_CELL):
        runs = rows.to_dict("records")
        entry, seed = entries[runs[0]["task"]], int(runs[0]["seed"])
        task = entry.at(seed).open()
        datasets, (summary,) = make_data(task, [Cell(entry.level_of(runs[0]), seed)])
        for run in runs:
            try:
                agent = configured(method_named(run["method"]), json.loads(run["params"]))
                result = _trained(task, datasets[0], agent, seed)
            except Exception as error:
                agent, result = None, RunResult("failed", f"{type(error).__name__}: {error}")
            takes_steps = isinstance(agent, NeuralAgent) and not agent.needs_no_steps(summary.kind)
            metric, unit = "score", 1.0
            found = normalised(result.episode_return, task.reference)
            if task.reference is None:
                metric, found = "return", result.episode_return
                unit = largest_returns[run["task"]] / 100 or 1.0
            told, excess = _compared(run, metric, unit, found, result)
            amplifies = takes_steps or summary.kind != "finite"
            is_off = not amplifies and TOLERANCE < abs(excess) < np.inf
            if not (is_off and agent and _is_chaotic(task, datasets[0], agent, seed, result)):
                yield Recomputed(run["agent"], told, excess, amplifies)


def _trained(task: Task, data: Dataset | None, agent: Agent, seed: int) -> RunResult:
    with TemporaryDirectory() as folder:
        members, training = [Member(0, agent, seed, False, None)], Path(folder, "stack")
        return run_stack(task, [data], members, Training("cpu", training))[0].result


def _is_chaotic(
    task: Task, data: Dataset | None, agent: Agent, seed: int, found: RunResult
) -> bool:
    """Whether the last bits of its features move its score, as where backups never settle."""
    score = normalised(found.episode_return, task.reference)
    if data is None or data.features is None or score is None:
        return False
    for draw in range(_NUDGES):
        noise = np.random.default_rng(draw).normal(1, 1e-15, data.features.shape)
        nudged = _trained(task, replace(data, features=data.features * noise), agent, seed)
        other = normalised(nudged.episode_return, task.reference)
        if other is not None and abs(other - score) > TOLERANCE:
            return True
    return False


def _compared(
    run: Mapping[Any, Any], metric: str, unit: float, found: float | None, result: RunResult
) -> tuple[str, float]:
    if found is not None and pd.notna(run[metric]) and run["status"] != "skipped":
        told = f"its {metric} is {run[metric]:.6g}, but recomputed it is {found:.6g}"
        return f"{run_name(run)}: {told}", (run[metric] - found) / unit
    told = f"it is {run['status']}, but recomputed it is {result.status}. {result.message}"
    agrees = found is None and pd.isna(run[metric]) and run["status"] == result.status
    return f"{run_name(run)}: {told.strip()}", 0.0 if agrees else np.inf


def disagreements(results: list[Recomputed]) -> Iterator[str]:
    """Runs that amplify rounding may differ one by one, but must not differ on average."""
    loose = [r for r in results if r.amplifies_rounding and np.isfinite(r.excess)]
    yield from (r.told for r in results if r not in loose and abs(r.excess) > TOLERANCE)
    for agent, count in Counter(r.agent for r in loose).items():
        own = [r for r in loose if r.agent == agent]
        excesses = [r.excess for r in own]
        noise = stats.t.isf(_FALSE_ALARMS / 2, count - 1) * stats.sem(excesses) if count > 1 else 0
        if abs(mean := np.mean(excesses)) > TOLERANCE + noise:
            worst = max(own, key=lambda r: abs(r.excess)).told
            yield f"{count} runs of {agent} are off by {mean:.3g} on average, such as {worst}"


def study_disagreements(
    name: str, study: Study, stated: pd.DataFrame, seeds: range, rng: np.random.Generator
) -> Iterator[str]:
    """Measures one part again, on one seed."""
    if missing := set(seeds) - set(stated["seed"]):
        yield f"the study {name} lacks seed {min(missing)}"
    part, seed = study.parts[int(rng.integers(len(study.parts)))], int(rng.choice(seeds))
    with job_conditions():
        rows = pd.DataFrame(study.measure(part, range(seed, seed + 1)))
    joined = rows.merge(stated, "left", study.key, suffixes=("", " stated"))
    for row, number in ((r, n) for r in joined.to_dict("records") for n in study.numbers):
        told, found = row[f"{number} stated"], row[number]
        if not np.isclose(told, np.float64(found), rtol=0.01, atol=0.05, equal_nan=True):
            where = ", ".join(f"{key} {row[key]}" for key in study.key)
            yield f"the study {name} at {where}: {number} is {told}, but recomputed it is {found}"
