"""What a results folder shows, in a few sentences that are worked out from its tables."""

import json
from collections.abc import Collection, Iterable

import pandas as pd

from ..analysis.scores import ALL_TASKS, EXACT_TASKS

_MAX_NAMED = 5


def listed(names: Iterable[str]) -> str:
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last


def main_rows(board: pd.DataFrame) -> pd.DataFrame:
    """The table to show first: of the first protocol, the exact tasks, or else its first group.

    An experiment's own groups come before those.
    """
    if board.empty:
        return board
    rows = board[board["protocol"] == board["protocol"].iloc[0]]
    group: str = rows["group"].iloc[0]
    group = EXACT_TASKS if group == ALL_TASKS and EXACT_TASKS in set(rows["group"]) else group
    main: pd.DataFrame = rows[rows["group"] == group]
    return main


def scope(rows: pd.DataFrame) -> str:
    """Which tasks a table of the leaderboard pools, whom it leaves out, and what was changed."""
    tasks, left_out = (json.loads(rows[name].iloc[0]) for name in ("tasks", "left_out"))
    sentences = [f"It weighs {listed(tasks)} equally."] if len(tasks) > 1 else []
    if left_out:
        reason = "They lack runs on one of its tasks, or in its class or protocol."
        sentences.append(f"Agents left out: {listed(left_out)}. {reason}")
    return " ".join([*sentences, *changes(rows)])


def changes(rows: pd.DataFrame) -> list[str]:
    """A sentence that names the changed hyperparameters in rows of the leaderboard, if any are."""
    agents = rows[rows["changed"] != ""].groupby("changed", sort=False)["agent"].unique()
    parts = [f"{changed} for {listed(own)}" for changed, own in agents.items()]
    return [f"Changed from the defaults: {'; '.join(parts)}."] if parts else []


def finding(board: pd.DataFrame, pairs: pd.DataFrame, highlight: Collection[str] = ()) -> list[str]:
    """Who leads the main table, how surely, and what that covers. `pairs` is improvement.csv."""
    if (rows := main_rows(board)).empty:
        return []
    best, tasks = rows.iloc[0], json.loads(rows["tasks"].iloc[0])
    where = f"On {tasks[0]}" if len(tasks) == 1 else f"Over {len(tasks)} tasks ({best['group']})"
    if pd.isna(best["mean"]):
        return [f"{where}, no run gave a result."]
    level = f"{best['mean']:.1f}{_interval(best['mean_low'], best['mean_high'])}"
    if len(rows) == 1:
        sentences = [f"{where}, only {best['agent']} is ranked. Its mean is {level}."]
    else:
        sentences = [f"{where}, {best['agent']} has the highest mean {best['metric']}, {level}."]
        sentences += _how_surely(rows, pairs)
    for own in rows[rows["agent"].isin(highlight) & (rows.index != best.name)].itertuples():
        sentences.append(f"{own.agent} has {own.mean:.1f}.")
    others = {task for own in board["tasks"] for task in json.loads(own)} - {*tasks}
    rest = f", and leaves out {len(others)} other task{'s' * (len(others) > 1)}" if others else ""
    changed, protocol = changes(rows), best["protocol"]
    how = f"under the {protocol} protocol" if changed else f"with {protocol} settings"
    return [*sentences, f"That is {how}{rest}.", *changed]


def _interval(low: float, high: float) -> str:
    return "" if pd.isna(low) else f" (95% interval {low:z.1f} to {high:z.1f})"


def _how_surely(rows: pd.DataFrame, pairs: pd.DataFrame) -> list[str]:
    best, second = rows.iloc[0], rows.iloc[1]
    two = pairs[["agent", "rival"]].isin([best["agent"], second["agent"]]).all(axis=1)
    here = (pairs["protocol"] == best["protocol"]) & (pairs["group"] == best["group"])
    sentences = []
    for pair in pairs[two & here].to_dict("records"):
        sign = 1 if pair["agent"] == best["agent"] else -1
        wide, narrow = (
            sorted(sign * pair[f"{name}_{end}"] for end in ("low", "high"))
            for name in ("difference", "these_tasks")
        )
        lead = f"{abs(pair['difference']):.1f}{_interval(*wide)}"
        if wide != narrow and pd.notna([*wide, *narrow]).all():  # the tasks are families
            lead = lead[:-1] + " on new tasks, and {:z.1f} to {:z.1f} on these)".format(*narrow)
        sentences.append(f"It leads the next, {second['agent']}, by {lead}.")
    tied = rows["agent"][rows["tied_for_best"]].tolist()[1:]
    if not tied:
        return [*sentences, "Every other agent is behind by more than chance, or on every task."]
    who = listed(tied) if len(tied) <= _MAX_NAMED else f"{len(tied)} of the {len(rows) - 1} others"
    return [*sentences, f"These runs can't tell it from {who}."]


def claims_finding(claims: pd.DataFrame) -> list[str]:
    counts = [f"{verdict} ({count})" for verdict, count in claims["verdict"].value_counts().items()]
    return [f"The verdicts on {len(claims)} claims are {listed(counts)}."] if counts else []
