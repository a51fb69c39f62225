"""One table for a paper: agents against conditions, with the best of each condition marked."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from ..analysis.regimes import task_maps
from .documents import rounded

_MOST_REGIMES = 16  # past which each task gets a single column


@dataclass(frozen=True)
class ConditionsTable:
    #: Each is a task, or else a task, a behaviour and a size.
    columns: list[tuple[str, ...]]
    #: The rivals, and then any highlighted agents. A row is a name, and its entries in LaTeX.
    blocks: list[list[tuple[str, list[str]]]]

    @property
    def headings(self) -> list[list[tuple[str, int]]]:
        """For each line of the heading, its texts and how many columns each spans."""
        return [
            [(key[-1], len(list(own))) for key, own in groupby(c[:depth] for c in self.columns)]
            for depth in range(1, max(map(len, self.columns), default=0) + 1)
        ]


def conditions_table(
    regimes: pd.DataFrame, board: pd.DataFrame, highlight: Collection[str]
) -> ConditionsTable:
    """`board` is the leaderboard of the protocol that `regimes` comes from."""
    maps = task_maps(regimes)
    conditions: dict[tuple[str, ...], pd.DataFrame] = {}
    if len(maps) > 1 and sum(len(own.regimes) for own in maps) > _MOST_REGIMES:
        for own in maps:
            rows = board[board["group"] == own.task]
            conditions[own.task,] = rows.assign(ci_low=rows["mean_low"], ci_high=rows["mean_high"])
    else:
        by_place = regimes.groupby(["task", "unit", "behavior", "size"])
        for own in maps:
            for behavior, size in sorted(own.regimes, key=lambda c: (own.behaviors.index(c[0]), c)):
                amount = f"{size:,}" + (" episodes" if own.unit == "trajectories" else "")
                rows = by_place.get_group((own.task, own.unit, behavior, size))
                conditions[own.task, behavior, amount] = rows
    entries = [_entries(rows) for rows in conditions.values()]
    lines = [(a, [own.get(a, "--") for own in entries]) for a in sorted(set(regimes["agent"]))]
    blocks = [[line for line in lines if (line[0] in highlight) == ours] for ours in (False, True)]
    return ConditionsTable(list(conditions), [block for block in blocks if block])


def _entries(rows: pd.DataFrame) -> dict[str, str]:
    best, entries = rounded(rows["mean"].max()), {}
    for row in rows.to_dict("records"):
        number = rounded(row["mean"])
        mark = r"\textbf" if number == best else r"\underline" if row["tied_for_best"] else ""
        number = number.replace("-", "$-$")
        reach = rounded((row["ci_high"] - row["ci_low"]) / 2)
        interval = reach and rf"{{\scriptsize$\,\pm${reach}}}"
        entries[row["agent"]] = (f"{mark}{{{number}}}" if mark else number) + interval
    return entries
