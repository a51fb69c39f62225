"""The finding: a few sentences, computed from a folder's tables, that say what it shows."""

import json
from collections.abc import Collection, Iterable

import pandas as pd

from ..analysis.scores import ALL_TASKS, EXACT_TASKS

_MAX_NAMED = 5
_TUNING = {
    "offline": "Choosing hyperparameters offline, instead of using the defaults,",
    "oracle": "Choosing hyperparameters by true scores on other seeds",
}
# The standard terms for the splits that the built-in experiment files name.
_SPLITS = {"development": "validation", "set aside": "held-out"}


def group_title(group: str) -> str:
    """Return the name under which a group of tasks is displayed."""
    return ", ".join(_SPLITS.get(part, part) for part in group.split(", "))


def join_names(names: Iterable[str]) -> str:
    """Join names as in a sentence: 'a, b and c'."""
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last


def headline_rows(leaderboard: pd.DataFrame) -> pd.DataFrame:
    """Return the part of the leaderboard that is shown first.

    That is the first protocol's first group, except that the exact tasks are preferred to all
    tasks. An experiment's named groups come before either.
    """
    if leaderboard.empty:
        return leaderboard
    rows = leaderboard[leaderboard["protocol"] == leaderboard["protocol"].iloc[0]]
    group: str = rows["group"].iloc[0]
    group = EXACT_TASKS if group == ALL_TASKS and EXACT_TASKS in set(rows["group"]) else group
    main: pd.DataFrame = rows[rows["group"] == group]
    return main


def scope(rows: pd.DataFrame) -> str:
    """Say which tasks a table pools, which agents it omits, and what differs from the defaults."""
    tasks, left_out = (json.loads(rows[name].iloc[0]) for name in ("tasks", "left_out"))
    sentences = [f"The tasks {join_names(tasks)} are weighted equally."] if len(tasks) > 1 else []
    if left_out:
        reason = "They have no runs on some task, function class or protocol of this table."
        sentences.append(f"Agents left out: {join_names(left_out)}. {reason}")
    return " ".join([*sentences, *changes(rows)])


def changes(rows: pd.DataFrame) -> list[str]:
    """Return a sentence that lists these rows' non-default hyperparameters, if there are any."""
    agents = rows[rows["changed"] != ""].groupby("changed", sort=False)["agent"].unique()
    parts = [f"{changed} for {join_names(names)}" for changed, names in agents.items()]
    return [f"Changed hyperparameters: {'; '.join(parts)}."] if parts else []


def finding(
    leaderboard: pd.DataFrame, pairs: pd.DataFrame, highlight: Collection[str] = ()
) -> list[str]:
    """Say which agent is best in the headline table, by how much, and on what tasks.

    `pairs` is improvement.csv.
    """
    if (rows := headline_rows(leaderboard)).empty:
        return []
    best, tasks = rows.iloc[0], json.loads(rows["tasks"].iloc[0])
    group = group_title(best["group"])
    where = f"On {tasks[0]}" if len(tasks) == 1 else f"Over {len(tasks)} tasks ({group})"
    if pd.isna(best["mean"]):
        return [f"{where}, no run gave a result."]
    mean = f"{best['mean']:.1f}{interval_text(best['mean_low'], best['mean_high'])}"
    if len(rows) == 1:
        sentences = [f"{where}, only {best['agent']} is ranked. Its mean is {mean}."]
    else:
        sentences = [f"{where}, {best['agent']} has the highest mean {best['metric']}, {mean}."]
        sentences += _significance(rows, pairs)
    for row in rows[rows["agent"].isin(highlight) & (rows.index != best.name)].itertuples():
        sentences.append(f"{row.agent} has a mean of {row.mean:.1f}.")
    others = {task for text in leaderboard["tasks"] for task in json.loads(text)} - {*tasks}
    rest = f", and leaves out {len(others)} other task{'s' * (len(others) > 1)}" if others else ""
    changed, protocol = changes(rows), best["protocol"]
    uses_defaults = protocol == "default" and not changed
    how = "default hyperparameters" if uses_defaults else f"the {protocol} protocol"
    sentences.append(f"This uses {how}{rest}.")
    if left_out := json.loads(best["left_out"]):
        sentences.append(f"It omits {join_names(left_out)}, which did not run on all of them.")
    return [*sentences, *changed]


def tuning_finding(leaderboard: pd.DataFrame) -> list[str]:
    """Say what each protocol adds to the defaults, for the headline tasks' agents with a grid."""
    if (main := headline_rows(leaderboard)).empty or main["protocol"].iloc[0] != "default":
        return []
    tuned = leaderboard[leaderboard["group"] == main["group"].iloc[0]]
    tuned = tuned[(tuned["protocol"] != "default") & (tuned["settings"] > 1)]
    defaults, sentences = main.set_index("agent")["mean"], []
    for protocol, rows in tuned.groupby("protocol", sort=False):
        gains = (rows.set_index("agent")["mean"] - defaults).dropna().sort_values()
        ends = [f"{gains.iloc[k]:+z.1f} for {gains.index[k]}" for k in (0, -1) if len(gains)]
        if ends:
            change = f"by {ends[0]}" if len(gains) == 1 else "by between {} and {}".format(*ends)
            metric = rows["metric"].iloc[0]
            sentences.append(f"{_TUNING[str(protocol)]} changes the mean {metric} {change}.")
    return sentences


def interval_text(low: float, high: float, spec: str = "z.1f") -> str:
    """Format an interval to follow its estimate, or as nothing if there is none."""
    return "" if pd.isna(low) else f" (95% interval {low:{spec}} to {high:{spec}})"


def _significance(rows: pd.DataFrame, pairs: pd.DataFrame) -> list[str]:
    """Give the best agent's paired difference from the second, and name those tied with it."""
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
        lead = f"{abs(pair['difference']):.1f}{interval_text(*wide)}"
        if wide != narrow and pd.notna([*wide, *narrow]).all():  # the tasks are families
            lead = lead[:-1] + " on new tasks, and {:z.1f} to {:z.1f} on these)".format(*narrow)
        sentences.append(f"Next is {second['agent']}, behind by {lead}.")
    tied = rows["agent"][rows["tied_for_best"]].tolist()[1:]
    if not tied:
        return [*sentences, "Every other agent is significantly worse, or worse on every task."]
    if len(tied) == len(rows) - 1 > 1:
        return [*sentences, "No agent is significantly worse."]
    who = (
        join_names(tied)
        if len(tied) <= _MAX_NAMED
        else f"{len(tied)} of the {len(rows) - 1} others"
    )
    return [*sentences, f"The gap to {who} is not significant."]


def claims_finding(claims: pd.DataFrame) -> list[str]:
    """Count the verdicts on the studies' claims, if there are any, and name those that fail."""
    if claims.empty:
        return []
    counts = claims["verdict"].value_counts().items()
    verdicts = join_names(f"“{verdict}” for {count}" for verdict, count in counts)
    sentences = [f"Of {len(claims)} claims, the verdict is {verdicts}."]
    for claim in claims[claims["verdict"] == "fails"].to_dict("records"):
        interval = interval_text(claim["ci_low"], claim["ci_high"], ".2g")
        sentences.append(
            f"This one fails: “{claim['claim']}” should be {claim['predicted']}, but is "
            f"{claim['measured']:.2g}{interval}."
        )
    return sentences
