"""What a results folder shows, in a few sentences that are worked out from its tables."""

import json
from collections import Counter
from collections.abc import Collection, Iterable

import pandas as pd

from ..analysis.regimes import TaskMap, is_worth_a_map
from ..analysis.scores import ALL_TASKS, EXACT_TASKS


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
    """Which tasks a table of the leaderboard pools, and whom it leaves out."""
    tasks, left_out = (json.loads(rows[name].iloc[0]) for name in ("tasks", "left_out"))
    sentences = [f"It weighs {listed(tasks)} equally."] if len(tasks) > 1 else []
    if left_out:
        reason = "They lack runs on one of its tasks, or in its class or protocol."
        sentences.append(f"Agents left out: {listed(left_out)}. {reason}")
    return " ".join(sentences)


def finding(board: pd.DataFrame, maps: list[TaskMap], highlight: Collection[str] = ()) -> list[str]:
    if (rows := main_rows(board)).empty:
        return []
    best, tasks = rows.iloc[0], json.loads(rows["tasks"].iloc[0])
    where = f"On {tasks[0]}" if len(tasks) == 1 else f"Over {len(tasks)} tasks"
    level = f"mean {best['metric']}, {best['mean']:.1f}"
    if len(rows) == 1:
        return [f"{where}, only {best['agent']} is ranked. It has a {level.replace(',', ' of')}."]
    tied = [agent for agent in rows["agent"][rows["rank"] == 1] if agent != best["agent"]]
    rivals = f"but is tied with {listed(tied)}" if tied else "but doesn't clearly beat all the rest"
    if best["rank_to"] == 1:
        rivals = "and beats every other agent there"
    sentences = [f"{where}, {best['agent']} has the highest {level}, {rivals}."]
    for own in rows[rows["agent"].isin(highlight) & (rows.index != best.name)].itertuples():
        sentences.append(f"{own.agent} has {own.mean:.1f}.")
    if is_worth_a_map(maps):
        regimes = [regime for own in maps for regime in own.regimes.values()]
        counts = Counter(
            standing.kind for regime in regimes for standing in regime if standing.tied
        )
        shares = listed(f"{kind} ({count})" for kind, count in counts.most_common(3))
        sentences.append(
            f"In {len(regimes)} regimes, the kinds most often best or tied are {shares}."
        )
        usual, worst = (rows.iloc[rows[name].argmin()] for name in ("regret", "worst_regret"))
        sentences.append(
            f"Against each regime's best agent, {usual['agent']} loses least on average "
            f"({usual['regret']:.1f}), and {worst['agent']} at worst ({worst['worst_regret']:.1f})."
        )
    return sentences


def claims_finding(claims: pd.DataFrame) -> list[str]:
    counts = [f"{verdict} ({count})" for verdict, count in claims["verdict"].value_counts().items()]
    return [f"The verdicts on {len(claims)} claims are {listed(counts)}."] if counts else []
