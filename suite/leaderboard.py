"""From runs to a leaderboard, as a table and as text for the terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.table import Column, Table
from rich.text import Text

from .statistics import iqm_with_interval

ALL_TASKS = "all"
_COLUMNS = [
    *("protocol", "group", "agent", "iqm", "ci_low", "ci_high", "runs", "failed"),
    *("metric", "function_class"),
]


def metric_of(runs: pd.DataFrame) -> str:
    """A task with no reference scores is reported by its raw return."""
    return "score" if runs[["score", "behavior_score"]].notna().any(axis=None) else "return"


def summarise(runs: pd.DataFrame, metric: str) -> tuple[float, float, float]:
    """The IQM of `metric` and its interval."""
    return iqm_with_interval(
        [
            task.pivot(index="seed", columns=["size", "behavior"], values=metric).to_numpy(float)
            for _, task in runs.groupby("task")
        ]
    )


def leaderboard(runs: pd.DataFrame) -> pd.DataFrame:
    """A group for each task, after one that pools the tasks that have scores."""
    attempted = runs[runs["status"] != "skipped"]
    tasks = {str(name): task for name, task in attempted.groupby("task")}
    scored = [name for name, task in tasks.items() if metric_of(task) == "score"]
    groups = list(tasks.items())
    if len(scored) > 1:
        pooled = attempted[attempted["task"].isin(scored)]
        # An agent that sat out a task would be ranked on other problems than its rivals.
        complete = pooled.groupby("agent")["task"].transform("nunique") == len(scored)
        groups.insert(0, (ALL_TASKS, pooled[complete]))
    return pd.DataFrame(
        [row for name, group in groups for row in _ranked(name, group)], columns=_COLUMNS
    )


def _ranked(group: str, runs: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    metric = metric_of(runs)
    agents = {name: (summarise(own, metric), own) for name, own in runs.groupby("agent")}
    order = pd.Series({name: summary[0] for name, (summary, _) in agents.items()}, dtype=float)
    for name in order.sort_values(ascending=False, kind="stable").index:
        summary, own = agents[name]
        failed = int((own["status"] != "ok").sum())
        classes = "+".join(sorted(set(own["function_class"]) - {""}))
        yield ("default", group, name, *summary, len(own), failed, metric, classes)


def as_text(board: pd.DataFrame) -> Table:
    numbers = [Column(name, justify="right") for name in ("IQM", "95% interval", "runs", "failed")]
    names = [Column(name, overflow="fold") for name in ("group", "agent")]
    table = Table(*names, *numbers, box=box.SIMPLE_HEAD)
    for group, rows in board.groupby("group", sort=False):
        title = f"{group} (raw return)" if rows["metric"].iloc[0] == "return" else str(group)
        for k, row in enumerate(rows.to_dict("records")):
            table.add_row(
                Text("" if k else title),
                Text(row["agent"]),
                "" if pd.isna(row["iqm"]) else f"{row['iqm']:.1f}",
                "" if pd.isna(row["ci_low"]) else f"{row['ci_low']:.1f} to {row['ci_high']:.1f}",
                str(row["runs"]),
                str(row["failed"]),
            )
        table.add_section()
    return table
