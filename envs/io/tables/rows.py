"""Rows of a sorted table that are no steps: padding, and copies within an episode."""

import numpy as np
import pandas as pd

from ...data import repairs
from ...data.episodes import number
from ...errors import InputError
from ...types import Array
from .reader import TextTable
from .roles import Columns

_BLANK = r"(?i)(0([.,]0*)?|nan|)"
_FEWEST_EPISODES = 5


def drop_padding(
    sheet: TextTable, columns: Columns, features: list[str], episodes: Array, warnings: list[str]
) -> Array:
    """Take padding out of the table, and give the episodes of the rows that are left."""
    ends = np.append(np.diff(episodes) != 0, True)
    if ends.all():
        return episodes
    rows = np.arange(len(ends))
    for name in [columns.of["reward"], *columns.actions, *features]:
        rows = rows[sheet.table[name].iloc[rows].str.fullmatch(_BLANK).to_numpy(bool)]
    blank, terminals = np.isin(np.arange(len(ends)), rows), np.zeros_like(ends)
    if not blank.any():
        return episodes
    if name := columns.of.get("terminal", ""):
        terminals = sheet.table[name].str.fullmatch(r"(?i)1([.,]0*)?|true|yes").to_numpy(bool)
    padded = repairs.padding(blank, terminals, ends if "episode" in columns.of else None)
    if not padded.any():
        return episodes
    warnings.append(repairs.about_padding(padded))
    sheet.table = sheet.table[~padded]
    if name:
        sheet.table[name] = np.where(
            repairs.before_flagged(padded, terminals), "1", sheet.table[name]
        )
    return number(np.append(np.diff(episodes[~padded]) != 0, True))


def refuse_repeated_rows(sheet: TextTable, columns: Columns, episodes: Array) -> None:
    """With no step column, a join or a second export would pass for longer episodes.

    It shows in episodes that have each of their rows several times, their last ones too.
    """
    if "step" in columns.of or "episode" not in columns.of or episodes[-1] + 1 == len(episodes):
        return
    rows = pd.DataFrame({"episode": episodes, "kind": 0})
    for name in [columns.of["reward"], *columns.actions, *columns.features]:
        rows["kind"] = pd.factorize(rows["kind"] * len(rows) + pd.factorize(sheet.table[name])[0])[
            0
        ]
        if not rows.duplicated().any():
            return
    counts = rows.groupby(["episode", "kind"]).size()
    firsts = np.flatnonzero(np.diff(counts.index.get_level_values(0), prepend=-1))
    is_repeated = np.gcd.reduceat(counts.to_numpy(), firsts) > 1
    rewards = sheet.outcomes(columns.of["reward"])
    if "terminal" in columns.of:
        ends_again = np.bincount(episodes, sheet.flags(columns.of["terminal"])) > 1
        is_repeated &= ends_again
        is_telling = is_repeated.sum() > 0.5 * ends_again.sum()
    else:  # real steps can be alike too, as when nothing happens, so only those that pay count
        pays = np.bincount(episodes, rewards != 0) > 0
        is_repeated &= pays
        is_varied = len(np.unique(rewards)) > len(firsts) / 4
        is_telling = (
            is_repeated.sum() > (0.1 if is_varied else 0.95) * pays.sum() and np.ptp(rewards) > 0
        )
    if is_telling and is_repeated.sum() >= _FEWEST_EPISODES:
        name = sheet.table[columns.of["episode"]].iloc[episodes.searchsorted(is_repeated.argmax())]
        raise InputError(
            f"{is_repeated.sum():,} episodes have each of their rows more than once, such as "
            f"{name!r}, as after a join or a second export. Remove the repeats. If they are real "
            "steps, number them in a column for --step"
        )
