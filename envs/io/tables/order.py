"""Putting a table's rows into episodes, in time order."""

import re
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd

from ...data.episodes import number
from ...errors import InputError
from ...types import Array
from .reader import DATE, TextTable

_UNITS = r"t|time\w*|date|year|quarter|month|week|day|hour|minute|period|round|turn|visit"
_TIME = rf"(^|[ _])({_UNITS})s?($|[ _])"
_STAMP, _UNIX_TIME = r"(.*[ _])?(time(stamp)?|date(time)?|ts|at)", r"1\d{9}(\d{3}|\.\d+)?"
_COUNTDOWN = r"left|remain|until|to[ _]|count_?down"
_FEWEST_PAIRS = 10


def in_order(labels: "pd.Series[str]") -> list[str]:
    """The distinct labels, shorter ones first, so that 2 comes before 10."""
    return sorted(labels.unique(), key=lambda label: (len(label), label))


def holds_dates(sheet: TextTable, name: str) -> bool:
    """Written out, or as Unix time under a name that says so."""
    is_stamp = re.fullmatch(_STAMP, name) and sheet.all_match(name, _UNIX_TIME)
    return bool(is_stamp) or sheet.all_match(name, DATE)


def sort_into_episodes(
    sheet: TextTable, column: Mapping[str, str], assumed: Collection[str]
) -> tuple[Array, str | None, list[str]]:
    """Sort the table by episode and step.

    Gives each row's episode, the column of dates that ordered them if no --step did, and any
    warnings. `assumed` are the columns whose meaning no option has settled.
    """
    dates = [] if "step" in column else [n for n in sheet.table.columns if holds_dates(sheet, n)]
    dates = [name for name in dates if name not in column.values()]
    if "episode" not in column:
        episodes, warnings = _without_names(sheet, column, next(iter(dates), None))
        return episodes, next(iter(dates), None), warnings
    codes, names = pd.factorize(sheet.text(column["episode"]))
    by_name = pd.DataFrame({"length": names.str.len(), "name": names}).sort_values(
        ["length", "name"]
    )
    episodes = np.argsort(by_name.index.to_numpy())[codes]
    grouped = np.argsort(episodes, kind="stable")
    within = np.diff(episodes[grouped]) == 0
    date = next((n for n in dates if _changes(sheet.table[n], grouped, within)), None)
    if date is None:
        if "step" not in column:
            _refuse_falling_clock(sheet, column, assumed, grouped, within)
        episodes, warnings = _by_steps(sheet, column, episodes)
        return episodes, None, warnings
    times = sheet.times(date)
    gaps = np.diff(times[grouped])[within]
    # Rows of one date keep their order, which is backwards if that of the dates is.
    order = np.lexsort((np.arange(len(times)) * (-1 if (gaps <= 0).all() else 1), times, episodes))
    if (gaps < 0).any() and (gaps > 0).any():
        tied = (np.diff(times[order]) == 0) & (np.diff(episodes[order]) == 0)
        reason = "comes twice in an episode whose rows are out of order. Give --step"
        sheet.refuse(pd.Series(np.append(False, tied), sheet.table.index[order]), date, reason)
    sheet.table = sheet.table.iloc[order]
    episodes, warnings = _by_steps(sheet, column, episodes[order])
    return (
        episodes,
        date,
        [f"rows were put in the order of {date}"] * int((gaps < 0).any()) + warnings,
    )


def _changes(cells: "pd.Series[str]", grouped: Array, within: Array) -> bool:
    return bool(np.diff(pd.factorize(cells)[0][grouped])[within].any())


def _refuse_falling_clock(
    sheet: TextTable,
    column: Mapping[str, str],
    names: Collection[str],
    grouped: Array,
    within: Array,
) -> None:
    """A count that falls in every episode is either the time left, or the time run backwards."""
    marks = _marks(sheet, column)[grouped]
    if within.sum() < _FEWEST_PAIRS or (marks[1:] & within).any():  # ends on last rows settle it
        return
    for name in names:
        if not re.search(_COUNTDOWN, name) and sheet.all_match(name, r"-?\d+(\.0*)?"):
            gaps = np.diff(sheet.numbers(name)[grouped])[within]
            if (gaps == -1).all() or (re.search(_TIME, name) and (gaps < 0).mean() > 0.8):
                raise InputError(
                    f"column {name} falls within each episode, so its rows may be newest first. "
                    f"If so, give --step {name}. If it counts down, name it in --features"
                )


def _by_steps(
    sheet: TextTable, column: Mapping[str, str], episodes: Array
) -> tuple[Array, list[str]]:
    steps = sheet.times(column["step"]) if "step" in column else np.arange(len(episodes))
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
    is_counted = "step" not in column or sheet.looks_numeric(column["step"])
    if (
        is_counted
        and within.any()
        and np.median(gaps[within]) == 1
        and (skips := (gaps[within] > 1).sum())
    ):
        what = "steps are skipped" if "step" in column else "episodes are interleaved"
        return episodes, [f"{what} at {skips} places. Rows are joined in the order found"]
    return episodes, []


def _without_names(
    sheet: TextTable, column: Mapping[str, str], date: str | None
) -> tuple[Array, list[str]]:
    """With nothing that marks episodes, each row is one."""
    clock = column.get("step", date)
    if column.keys() & {"terminal", "timeout"}:
        if date and (np.diff(sheet.times(date)) <= 0).all() and sheet.table[date].nunique() > 1:
            sheet.table = sheet.table.iloc[::-1]
        return _by_marks(sheet, column)
    step = column.get("step")
    is_counted = step and sheet.looks_numeric(step) and sheet.table[step].duplicated().any()
    if is_counted or any(
        name.startswith("next_") and name[5:] in sheet.table for name in sheet.table.columns
    ):
        raise sheet.lacking("column that marks episodes: give --episode or --terminal")
    if clock:
        with suppress(InputError) if date else nullcontext():  # one step's order is only a check
            sheet.table = sheet.table.iloc[np.argsort(sheet.times(clock), kind="stable")]
    return np.arange(len(sheet.table)), [
        "no column marks episodes, so each row is taken to be one decision, with no effect on any "
        "other row. If rows belong together, give --episode"
    ]


def _by_marks(sheet: TextTable, column: Mapping[str, str]) -> tuple[Array, list[str]]:
    """With no episode column, an episode ends at a flag, or where the step starts again."""
    if "step" not in column:
        marks = _marks(sheet, column)
        doubt = "its first row ends an episode, and its last doesn't. If newest first, give --step"
        return number(marks), [doubt] * bool(marks[0] and not marks[-1] and marks.mean() < 0.5)
    steps = sheet.times(column["step"])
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
    flags = [
        sheet.flags(column[role], may_lack=True)
        for role in ("terminal", "timeout")
        if role in column
    ]
    return np.asarray(np.any([np.zeros(len(sheet.table), dtype=bool), *flags], axis=0))
