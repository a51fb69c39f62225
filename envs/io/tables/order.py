"""Putting a table's rows into episodes, in time order."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ...data.episodes import number
from ...errors import InputError
from ...types import Array
from .reader import TextTable


def in_order(labels: "pd.Series[str]") -> list[str]:
    """The distinct labels, shorter ones first, so that 2 comes before 10."""
    return sorted(labels.unique(), key=lambda label: (len(label), label))


def sort_into_episodes(sheet: TextTable, column: Mapping[str, str]) -> tuple[Array, list[str]]:
    """Sort the table by episode and step. Gives each row's episode, and any warnings."""
    if "episode" not in column:
        return _by_marks(sheet, column)
    names = sheet.text(column["episode"])
    episodes = pd.Index(in_order(names)).get_indexer(pd.Index(names))
    steps = _steps(sheet, column["step"]) if "step" in column else np.arange(len(names))
    order = np.lexsort((steps, episodes))
    sheet.table, episodes = sheet.table.iloc[order], episodes[order]
    within, gaps = np.diff(episodes) == 0, np.diff(steps[order])
    if "step" in column:
        repeated = pd.Series(np.append(False, within & (gaps == 0)), sheet.table.index)
        sheet.refuse(repeated, column["step"], "comes twice in its episode")
    marks, is_first, is_last = (
        _marks(sheet, column),
        np.append(True, ~within),
        np.append(~within, True),
    )
    if (marks & ~is_last).any() and not (marks & ~is_first).any():
        raise InputError(
            "its episodes are marked as ended at their first rows, so time seems to run backwards. "
            "Name a column that rises with time in --step"
        )
    if within.any() and np.median(gaps[within]) == 1 and (skips := (gaps[within] > 1).sum()):
        what = "steps are skipped" if "step" in column else "episodes are interleaved"
        return episodes, [f"{what} at {skips} places. Rows are joined in the order found"]
    return episodes, []


def _by_marks(sheet: TextTable, column: Mapping[str, str]) -> tuple[Array, list[str]]:
    """With no episode column, an episode ends at a flag, or where the step starts again."""
    if "step" not in column:
        marks = _marks(sheet, column)
        doubt = "its first row ends an episode, and its last doesn't. If newest first, give --step"
        return number(marks), [doubt] * bool(marks[0] and not marks[-1] and marks.mean() < 0.5)
    steps = _steps(sheet, column["step"])
    if len(np.unique(steps)) == len(steps):  # one clock for the whole log
        sheet.table = sheet.table.iloc[np.argsort(steps)]
        return number(_marks(sheet, column)), []
    marks, falls = _marks(sheet, column), np.diff(steps) < 0
    # In time order the step falls after a flag, and newest first it rises just before one.
    if (falls & ~marks[:-1]).sum() > ((np.diff(steps) > 0) & ~marks[1:]).sum():
        sheet.table, steps, marks = sheet.table.iloc[::-1], steps[::-1], marks[::-1]
    restarts = np.append(np.diff(steps) <= 0, True)
    unexplained = restarts & ~marks & (np.roll(steps, -1) != steps.min())
    if unexplained.mean() > 0.05 or (np.append(np.diff(steps) == 0, False) & ~marks).mean() > 0.05:
        raise InputError(
            f"its rows are not in the order of {column['step']!r}, and no column tells their "
            "episodes apart. Give --episode"
        )
    return number(marks | restarts), []


def _marks(sheet: TextTable, column: Mapping[str, str]) -> Array:
    flags = [sheet.flags(column[role]) for role in ("terminal", "timeout") if role in column]
    return np.asarray(np.any([np.zeros(len(sheet.table), dtype=bool), *flags], axis=0))


def _steps(sheet: TextTable, name: str) -> Array:
    if sheet.looks_numeric(name):
        return sheet.numbers(name)
    times = pd.to_datetime(sheet.text(name), format="ISO8601", errors="coerce", utc=True)
    sheet.refuse(times.isna(), name, "is not a number, or a time such as 2026-01-31 09:30")
    return times.astype("int64").to_numpy()
