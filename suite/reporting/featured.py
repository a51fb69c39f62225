"""The few agents that a figure draws, when an experiment has more than one can read."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from .degradation_finding import headline_agents

MAX_LINES = 8


def by_priority(runs: pd.DataFrame, first: Sequence[str]) -> list[str]:
    """Order the agents: those in `first`, the headline ones, and then by mean rank on the tasks."""
    means = runs.groupby(["task", "agent"])["result"].mean()
    ranks = means.groupby("task").rank(ascending=False, pct=True).groupby("agent").mean()
    agents = list(ranks.sort_values(kind="stable").index)
    names = dict.fromkeys([*first, *headline_agents(agents), *agents])
    return [name for name in names if name in agents]


class Featured:
    """A choice of at most `limit` agents for each panel, in order of `priority`."""

    def __init__(self, priority: Sequence[str], limit: int) -> None:
        self._places, self._limit = {name: k for k, name in enumerate(priority)}, limit

    def rows(self, table: pd.DataFrame, panel: str) -> pd.DataFrame:
        """Keep the chosen agents' rows, where the column `panel` names each row's panel."""
        places = table["agent"].map(self._places).astype(float).fillna(len(self._places))
        return table[places.groupby(table[panel]).rank(method="dense") <= self._limit]

    def noted(self, figure: Figure | None, table: pd.DataFrame, panel: str) -> Figure | None:
        """Say on a figure of `rows(table, panel)` that it omits agents, if it does."""
        if figure and len(self.rows(table, panel)) < len(table):
            note = f"A panel has at most {self._limit} agents. `report --agents` chooses others."
            figure.supxlabel(note, fontsize="small", color="0.3")
        return figure
