"""Agents side by side: the leaderboard, paired comparisons, and performance profiles."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .scores import FEW_SEEDS, comparison_of, sample_of, summarise
from .statistics import Summary, iqm, mean, proportion, wins, worst_decile

#: The runs of each protocol and group.
Grouped = Mapping[tuple[str, str], pd.DataFrame]
_COLUMNS = [
    *("protocol", "group", "agent", "iqm", "ci_low", "ci_high", "runs", "failed"),
    *("rank", "tied_for_best"),
    *(
        f"{name}{end}"
        for name in ("mean", "worst_decile", "below_behavior")
        for end in ("", "_low", "_high")
    ),
    *("metric", "function_class", "settings", "seed_means"),
    *("kind", "regret", "worst_regret", "tasks", "left_out", "train_seconds", "changed"),
]
_LEVEL = ["task", "level"]
_THRESHOLDS = np.arange(-20, 101, 5)


def leaderboard(grouped: Grouped, protocols: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each group's agents, by their mean. `left_out` names the experiment's other agents."""
    agents = {agent for runs in protocols.values() for agent in runs["agent"].unique()}
    best = {name: _regime_means(runs).groupby(_LEVEL).max() for name, runs in protocols.items()}
    rows = [
        row
        | {"protocol": protocol, "group": group, "tasks": json.dumps(sorted(runs["task"].unique()))}
        | {"left_out": json.dumps(sorted(agents - set(runs["agent"].unique())))}
        for (protocol, group), runs in grouped.items()
        for row in _ranked(runs, best[protocol])
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def improvement_table(grouped: Grouped) -> pd.DataFrame:
    """How often, and by how much, `agent` beats `rival` on the same data. Each pair comes once."""
    rows = []
    for place, runs in grouped.items():
        agents, comparison = comparison_of(runs)
        fixed, p_values = comparison_of(runs, these_tasks=True)[1], comparison.p_values()
        for i, agent in enumerate(agents[:-1]):
            won = proportion(comparison.sample, wins(comparison.scores[i], comparison.scores))
            numbers = np.transpose([*won, *comparison.leads(i), p_values[i], *fixed.leads(i)[1:]])
            rows += [(*place, agent, agents[j], *numbers[j]) for j in range(i + 1, len(agents))]
    columns = ["protocol", "group", "agent", "rival", "probability", "ci_low", "ci_high"]
    columns += ["difference", "difference_low", "difference_high", "p_value"]
    columns += ["these_tasks_low", "these_tasks_high"]
    return pd.DataFrame(rows, columns=columns)


def profile_table(grouped: Grouped) -> pd.DataFrame:
    """The share of runs that score above each threshold."""
    rows = [
        (*place, agent, *point)
        for place, runs in grouped.items()
        for agent, own in runs[runs["metric"] == "score"].groupby("agent")
        for point in zip(_THRESHOLDS, *_profile(own), strict=True)
    ]
    columns = ["protocol", "group", "agent", "threshold", "share", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def _profile(runs: pd.DataFrame) -> Summary:
    return proportion(sample_of(runs), 1.0 * (runs["result"].to_numpy() > _THRESHOLDS[:, None]))


def _ranked(runs: pd.DataFrame, best: "pd.Series[float]") -> list[dict[str, Any]]:
    """A row for each agent. Its regret is against the `best` mean of any agent at each level."""
    agents, comparison = comparison_of(runs)
    rows = []
    for agent, rank, tied in zip(
        agents, comparison.places(), comparison.tied_for_best(), strict=True
    ):
        own = runs[runs["agent"] == agent]
        regrets = (best - own.groupby(_LEVEL)["result"].mean()).dropna().clip(lower=0)
        rows.append(
            _summary(own)
            | {"agent": agent, "rank": rank, "tied_for_best": tied, "worst_regret": regrets.max()}
            | {"regret": regrets.groupby("task").mean().mean()}
        )
    return sorted(rows, key=lambda row: -np.nan_to_num(row["mean"], nan=-np.inf))


def _regime_means(runs: pd.DataFrame) -> "pd.Series[float]":
    return runs.groupby([*_LEVEL, "agent"])["result"].mean()


def _summary(runs: pd.DataFrame) -> dict[str, Any]:
    worse = wins(runs["result"].to_numpy(), runs["baseline"].to_numpy()) == 0
    row = dict(zip(("iqm", "ci_low", "ci_high"), summarise(iqm, runs), strict=True))
    for name, summary in (
        ("mean", summarise(mean, runs)),
        ("worst_decile", summarise(worst_decile, runs)),
        ("below_behavior", summarise(proportion, runs, worse)),
    ):
        row.update(zip((name, f"{name}_low", f"{name}_high"), summary, strict=True))
    seeds = runs.groupby(["seed", "task"])["result"].mean().unstack()
    # A seed that only the easier tasks have would look better than the rest.
    shows_seeds = len(seeds) < FEW_SEEDS and seeds.notna().all(axis=None)
    return row | {
        "runs": len(runs),
        "train_seconds": runs.groupby("task")["train_seconds"].mean().mean(),
        "failed": int((runs["status"] != "ok").sum()),
        "metric": runs["metric"].iloc[0],
        "function_class": "+".join(sorted(runs["function_class"].unique())),
        "kind": "+".join(sorted(runs["kind"].unique())),
        "settings": runs["settings"].max(),
        "changed": _changed(runs),
        "seed_means": json.dumps(seeds.mean(axis=1).round(1).tolist()) if shows_seeds else "",
    }


def _changed(runs: pd.DataFrame) -> str:
    """One agent's hyperparameters that aren't at their defaults, but for those that were tuned."""
    tuned = ", ".join(["", *runs["setting"].unique()])
    versions = [_hyperparameters(text) for text in runs["params"].unique()]
    names = dict.fromkeys(name for own in versions for name in own if f", {name}=" not in tuned)
    return ", ".join(
        f"{name}=" + " or ".join(dict.fromkeys(str(own.get(name, "default")) for own in versions))
        for name in names
    )


def _hyperparameters(params: str) -> dict[str, Any]:
    try:
        return dict(json.loads(params or "{}"))
    except (ValueError, TypeError):  # another tool's table may hold any text
        return {"params": params}
