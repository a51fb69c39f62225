"""The tables that rank agents, from leaderboard.csv and degradation.csv."""

from functools import cache
from itertools import product

import pandas as pd

from pessibench.suite.analysis.gains import differences_from_rivals
from pessibench.suite.analysis.scores import scored
from pessibench.suite.commands.ranking import with_submissions
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.reporting.documents import templates
from pessibench.suite.storage.results import read_runs
from pessibench.suite.storage.submission import MARK, Track, benchmark_for, read_submission

from .formatting import RESULTS, ROOT, interval

SHOWN = ["bcp", "pevi", "cql", "bcq", "auto", "fqi-floor", "fqi", "bc"]
#: The manual's names for groups of tasks, where they differ from the stored names.
GROUP_NAMES = {"development": "validation", "set aside": "held-out"}


def leaderboard(folder: str) -> pd.DataFrame:
    """A folder's leaderboard, with a column `shown` that has the mean, in bold if tied for best."""
    board = pd.read_csv(RESULTS / folder / "leaderboard.csv")
    means = board["mean"].map("{:.1f}".format)
    return board.assign(shown=means.where(~board["tied_for_best"], "**" + means + "**"))


def ranking(folder: str, group: str) -> pd.DataFrame:
    """The ranking of the agents on one group of tasks, at their default hyperparameters."""
    rows = leaderboard(folder).query("group == @group and protocol == 'default'")
    columns = ["rank", "agent", "kind", "mean", "regret", "worst_regret"]
    names = {"regret": "mean regret", "worst_regret": "max regret"}
    return rows.assign(mean=rows["shown"])[columns].rename(columns=names)


def degradation(group: str) -> pd.DataFrame:
    """The rows of `core`'s degradation.csv for one group of tasks."""
    return pd.read_csv(RESULTS / "core" / "degradation.csv").query("group == @group")


def falls(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's scores at the best and at the worst coverage, as text."""
    return rows["at_best"].map("{:z.0f} → ".format) + rows["at_worst"].map("{:z.0f}".format)


def headline() -> pd.DataFrame:
    """The README's table of scores at the best and the worst coverage, over all sweeps."""
    groups = {
        "tables": "tables",
        "tables, held-out": "tables, set aside",
        "tables, without Q\\*": "tables, without Q*",
        "features": "features",
        "features, held-out": "features, set aside",
        "features, without Q\\*": "features, without Q*",
    }
    table = pd.DataFrame(
        {
            name: falls(degradation(group).query("sweep == 'all'").set_index("agent"))
            for name, group in groups.items()
        }
    )
    return table.loc[SHOWN].reset_index()


def by_sweep(track: str) -> pd.DataFrame:
    """The scores at the best and the worst coverage of each of a track's sweeps."""
    rows = degradation(track).query("sweep != 'all'")
    table = rows.assign(fall=falls(rows)).pivot(index="agent", columns="sweep", values="fall")
    return table.loc[SHOWN, rows["sweep"].unique()].rename(columns="`{}`".format).reset_index()


def core_ranking(track: str) -> pd.DataFrame:
    """The agents' mean scores on one of `core`'s tracks, and on its parts."""
    means = leaderboard("core").set_index(["group", "agent"])["mean"]
    table = ranking("core", track).set_index("agent")[["kind", "mean"]]
    for part in ("development", "set aside", "from Q*", "without Q*", "against Q*"):
        table[GROUP_NAMES.get(part, part).replace("*", "\\*")] = means[f"{track}, {part}"]
    sizes = degradation(track).query("sweep == 'size'").set_index("agent")
    table["far below"] = sizes["far_below_behavior"].map("{:.0%}".format)
    return table.reset_index()


def across(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """A table of agents, best first, against the values of `column`."""
    regrets = rows.groupby(column)["mean"].transform("max") - rows["mean"]
    order = regrets.groupby(rows["agent"]).mean().sort_values(kind="stable").index
    table = rows.pivot(index="agent", columns=column, values="shown")
    return table.loc[order].reset_index()


def by_task(folder: str, *agents: str) -> pd.DataFrame:
    """A table of these agents' mean scores on each task."""
    rows = leaderboard(folder).query("protocol == 'default'")
    rows = rows[rows["group"].isin(set(read_runs(RESULTS / folder)["task"]))]
    rows = rows[rows["agent"].isin(agents)] if agents else rows
    return across(rows.assign(task=rows["group"].str.replace(r"-v\d+", "", regex=True)), "task")


def submissions() -> pd.DataFrame:
    """Each submitted method's mean on each track, and its lead over the best built-in agent."""
    folders = sorted(path.parent for path in ROOT.glob("submissions/*/manifest.json"))
    runs, rows = cache(lambda benchmark: scored(with_submissions(folders, benchmark)[0])), []
    tracks: tuple[Track, ...] = "tables", "features", "deep"
    for stated, track in product(filter(None, map(read_submission, folders)), tracks):
        benchmark = benchmark_for(track)
        tasks = [task.label for task in load_experiment(benchmark).tasks if track in task.groups]
        track_runs = runs(benchmark)[runs(benchmark)["task"].isin(tasks)]
        label = stated.agent + MARK
        if len(leads := differences_from_rivals(label, track_runs)):
            rival, *lead = leads[~leads["rival"].str.endswith(MARK)].iloc[0]
            task_means = track_runs[track_runs["agent"] == label].groupby("task")["result"].mean()
            budget = templates().filters["markdown"](" ".join(stated.tuned_on.split()))
            rows.append(
                (
                    stated.agent,
                    track,
                    task_means.mean(),
                    f"{interval(lead)} against `{rival}`",
                    f"{stated.settings_tried} (tuned on {budget})",
                )
            )
    return pd.DataFrame(rows, columns=["agent", "track", "mean", "lead", "configurations tried"])


TABLES = {
    "headline": headline,
    "tables-by-sweep": lambda: by_sweep("tables"),
    "features-by-sweep": lambda: by_sweep("features"),
    "tables": lambda: core_ranking("tables"),
    "features": lambda: core_ranking("features"),
    "networks": lambda: ranking("networks", "all"),
    "difficulties": lambda: by_task("difficulties", "bcp", "pevi", "fqi"),
    "tuning": lambda: across(leaderboard("tuning").query("group == 'tables'"), "protocol"),
    "submissions": submissions,
}
