"""Agents side by side: the leaderboard, paired comparisons, and performance profiles."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from .scores import CELL, FEW_SEEDS, summarise
from .statistics import iqm, mean, shares_above, wins, worst_decile

#: The runs of each protocol and group.
Grouped = Mapping[tuple[str, str], pd.DataFrame]
_COLUMNS = [
    *(
        "protocol",
        "group",
        "agent",
        "iqm",
        "ci_low",
        "ci_high",
        "runs",
        "failed",
        "rank",
        "rank_to",
    ),
    *(
        f"{name}{end}"
        for name in ("mean", "worst_decile", "below_behavior")
        for end in ("", "_low", "_high")
    ),
    *("metric", "function_class", "settings", "seed_means"),
]
_THRESHOLDS = np.arange(-20, 101, 5)


def leaderboard(grouped: Grouped) -> pd.DataFrame:
    rows = (row for place, runs in grouped.items() for row in _ranked(*place, runs))
    return pd.DataFrame(rows, columns=_COLUMNS)


def improvement_table(grouped: Grouped) -> pd.DataFrame:
    """The chance that `agent` beats `rival` on the same data. Each pair of names is listed once."""
    rows = []
    for place, runs in grouped.items():
        results = runs.pivot(index=CELL, columns="agent", values="result")
        cells = results.index.to_frame()
        for agent, rival in combinations(results.columns, 2):
            won = wins(results[agent].to_numpy(), results[rival].to_numpy())
            rows.append((*place, agent, rival, *summarise(mean, cells, won)))
    columns = ["protocol", "group", "agent", "rival", "probability", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def profile_table(grouped: Grouped) -> pd.DataFrame:
    """The share of runs that score above each threshold."""
    profile = partial(shares_above, thresholds=_THRESHOLDS)
    rows = [
        (*place, agent, *point)
        for place, runs in grouped.items()
        for agent, own in runs[runs["metric"] == "score"].groupby("agent")
        for point in zip(_THRESHOLDS, *summarise(profile, own), strict=True)
    ]
    columns = ["protocol", "group", "agent", "threshold", "share", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def _ranked(protocol: str, group: str, runs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A row for each agent. Its range of ranks spans the agents whose intervals overlap its own."""
    rows: list[dict[str, Any]] = [
        _summary(own) | {"agent": str(agent)} for agent, own in runs.groupby("agent")
    ]
    for row in sorted(rows, key=lambda row: -np.nan_to_num(row["iqm"], nan=-np.inf)):
        yield row | {
            "protocol": protocol,
            "group": group,
            "rank": 1 + sum(other["ci_low"] > row["ci_high"] + 1e-9 for other in rows),
            "rank_to": len(rows) - sum(other["ci_high"] < row["ci_low"] - 1e-9 for other in rows),
        }


def _summary(runs: pd.DataFrame) -> dict[str, Any]:
    worse = wins(runs["result"].to_numpy(), runs["baseline"].to_numpy()) == 0
    row = dict(zip(("iqm", "ci_low", "ci_high"), summarise(iqm, runs), strict=True))
    for name, summary in (
        ("mean", summarise(mean, runs)),
        ("worst_decile", summarise(worst_decile, runs)),
        ("below_behavior", summarise(mean, runs, worse)),
    ):
        row.update(zip((name, f"{name}_low", f"{name}_high"), summary, strict=True))
    by_seed = runs.groupby("seed")
    # A seed that only the easier tasks have would look better than the rest.
    on_every_task = by_seed["task"].nunique() == runs["task"].nunique()
    seeds = by_seed["result"].mean()[on_every_task].round(1)
    return row | {
        "runs": len(runs),
        "failed": int((runs["status"] != "ok").sum()),
        "metric": runs["metric"].iloc[0],
        "function_class": "+".join(sorted(set(runs["function_class"]))),
        "settings": runs["settings"].max(),
        "seed_means": json.dumps(seeds.tolist()) if len(seeds) < FEW_SEEDS else "",
    }
