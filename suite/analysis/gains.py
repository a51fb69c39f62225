"""Paired differences between agents that were trained on the same datasets."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from ...envs.coverage.levels import Level
from ...envs.types import Array
from .scores import CELL, comparison_of, is_over_tasks, on_shared_cells, sample_of
from .statistics import mean, with_interval
from .tracks import SIZES, with_tracks

#: The values of the column `data`: every dataset, or those that no sweep has reduced.
ALL_DATA, FULL_DATA = "all", "full"
_COLUMNS = ["task", "control", "agent", "mean", "gain", "ci_low", "ci_high", "runs", "data"]
_COLUMNS += ["tasks", "iqm_gain", "iqm_gain_low", "iqm_gain_high"]
_COLUMNS += ["new_tasks_low", "new_tasks_high"]


def gain_table(runs: pd.DataFrame, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Return gains.csv: each agent's mean result, and its paired gain over the `control` agent.

    It has rows for each task. A track that has splits also has rows for each split and for the
    whole, and those and its tasks' rows are given again for the full data alone. Agents are in the
    order of the experiment file. The table is empty if it names no control.
    """
    experiment, rows = manifest.get("experiment", {}), []
    control, listed = experiment.get("control"), [a["label"] for a in experiment.get("agents", ())]
    for name, data, part in _parts(with_tracks(runs, manifest)) if control else ():
        results = part.pivot(index=[*CELL, "in_family"], columns="agent", values="result")
        for agent in dict.fromkeys([*listed, *results.columns]) if control in results else ():
            pairs = results.reindex(columns=[agent, control]).dropna()
            if pairs.index.get_level_values("task").nunique() == part["task"].nunique():
                about = {"task": name, "control": control, "agent": agent, "data": data}
                rows.append(about | _gain(pairs.index.to_frame(index=False), *pairs.to_numpy().T))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _parts(runs: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the name, the `data` and the runs of each block of rows."""
    yield from ((str(task), ALL_DATA, part) for task, part in runs.groupby("task"))
    for name, track in runs[(runs["split"] != "") & (runs["metric"] == "score")].groupby("track"):
        # In reverse, "set aside" comes before "development".
        splits = [(f"{name}, {split}", part) for split, part in track.groupby("split")][::-1]
        pools = [*splits, (str(name), track)] if len(splits) > 1 else splits
        pools = [(title, part) for title, part in pools if part["task"].nunique() > 1]
        yield from ((title, ALL_DATA, part) for title, part in pools)
        if not (is_full := _is_full(track)).all():
            for title, part in [*pools, *track.groupby("task")]:
                if (full := part[is_full[part.index]])["task"].nunique() == part["task"].nunique():
                    yield str(title), FULL_DATA, full


def _is_full(runs: pd.DataFrame) -> "pd.Series[bool]":
    """Mark the runs on their task's largest datasets, with every other sweep at its default."""
    sizes = list(SIZES)
    plain = pd.Series(Level._field_defaults).drop("trajectories")
    is_largest = (runs[sizes] == runs.groupby("task")[sizes].transform("max")).all(axis=1)
    return is_largest & (runs[plain.index] == plain).all(axis=1)


def _gain(cells: pd.DataFrame, results: Array, control_results: Array) -> dict[str, Any]:
    """Summarise one agent's gains. The intervals take the tasks as fixed, except `new_tasks`."""
    gains, sample = results - control_results, sample_of(cells, over_tasks=False)
    row = dict(zip(("gain", "ci_low", "ci_high"), mean(sample, gains), strict=True))
    row |= {"mean": results @ sample.weights, "runs": len(gains), "tasks": cells["task"].nunique()}
    if row["tasks"] > 1:
        # Trimming within each seed keeps the seeds independent, so none is lost to the interval.
        iqms = pd.Series(gains).groupby(cells["seed"]).transform(trim_mean, 0.25)
        row |= with_interval("iqm_gain", mean(sample, np.asarray(iqms)))
    if is_over_tasks(cells):
        row |= with_interval("new_tasks", mean(sample_of(cells), gains))
    return row


def differences_from_rivals(agent: str, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the agent's mean minus each rival's, with a paired 95% interval.

    Only rivals that ran on every task in `runs` are included.
    """
    runs = runs[runs.groupby("agent")["task"].transform("nunique") == runs["task"].nunique()]
    if not (runs["agent"] == agent).any():
        return pd.DataFrame()
    agents, comparison = comparison_of(on_shared_cells(runs))
    lead, low, high = comparison.differences(agents.index(agent))
    table = pd.DataFrame({"rival": agents, "lead": lead, "low": low, "high": high})
    return table[table["rival"] != agent].sort_values("lead")
