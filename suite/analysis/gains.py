"""What each agent gains over a baseline, on the same data."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from .scores import CELL, comparison_of, on_shared_cells, summarise
from .statistics import mean

_COLUMNS = ["task", "control", "agent", "mean", "gain", "ci_low", "ci_high", "runs"]


def gain_table(runs: pd.DataFrame, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Each agent's mean result and paired gain over the experiment's `control`, in its order."""
    experiment, rows = manifest.get("experiment", {}), []
    control, listed = experiment.get("control"), [a["label"] for a in experiment.get("agents", ())]
    for task, own in runs.groupby("task") if control else ():
        results = own.pivot(index=CELL, columns="agent", values="result")
        for agent in dict.fromkeys([*listed, *results.columns]) if control in results else ():
            if agent in results and len(gains := (results[agent] - results[control]).dropna()):
                summary = summarise(mean, gains.index.to_frame(), gains)
                level = results[agent][gains.index].mean()
                rows.append((task, control, agent, level, *summary, len(gains)))
    return pd.DataFrame(rows, columns=_COLUMNS)


def leads_of(agent: str, runs: pd.DataFrame) -> pd.DataFrame:
    """Its mean less that of each rival that ran on all these tasks, with a paired interval."""
    runs = runs[runs.groupby("agent")["task"].transform("nunique") == runs["task"].nunique()]
    if not (runs["agent"] == agent).any():
        return pd.DataFrame()
    agents, comparison = comparison_of(on_shared_cells(runs))
    lead, low, high = comparison.leads(agents.index(agent))
    table = pd.DataFrame({"rival": agents, "lead": lead, "low": low, "high": high})
    return table[table["rival"] != agent].sort_values("lead")
