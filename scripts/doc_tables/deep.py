"""The tables of the deep track."""

import pandas as pd

from pessibench.suite.analysis.rank_agreement import published_d4rl_runs, rank_agreement
from pessibench.suite.analysis.scores import scored
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.results import read_runs

from .formatting import RESULTS, interval
from .rankings import falls, leaderboard

CLONING = "bc"


def ranking() -> pd.DataFrame:
    """Each agent's mean score, its gains over cloning, and its fall along the sweeps."""
    board = leaderboard("deep").query("group == 'deep'").set_index("agent")
    gains = pd.read_csv(RESULTS / "deep" / "gains.csv")
    gains = gains.query("task == 'deep' and data == 'all' and agent != @CLONING").set_index("agent")
    ends = pd.read_csv(RESULTS / "deep" / "degradation.csv")
    ends = ends.query("group == 'deep' and sweep == 'all'").set_index("agent")
    columns = {
        "kind": board["kind"],
        "mean": board["shown"],
        "best → worst": falls(ends),
        "mean gain": gains[["gain", "ci_low", "ci_high"]].apply(interval, axis=1),
        "IQM gain": gains.filter(like="iqm_gain").apply(interval, axis=1),
    }
    return pd.DataFrame(columns).loc[board.index].reset_index()


def by_family() -> pd.DataFrame:
    """Each agent's gain over cloning on each family's full datasets, below cloning's own scores."""
    rows = pd.read_csv(RESULTS / "deep" / "gains.csv").query("data == 'full'")
    gains = rows.pivot(index="agent", columns="task", values="gain")
    gains.loc[CLONING] = rows.query("agent == @CLONING").set_index("task")["mean"]
    tasks = load_experiment("deep").tasks
    names = {task.label: f"`{task.label}`" + " †" * ("set aside" in task.groups) for task in tasks}
    order = dict.fromkeys([CLONING, *ranking()["agent"]])
    table = gains.loc[[*order], [*names]].map("{:+z.0f}".format)
    table["mean of †"] = gains["deep, set aside"].map("{:+.1f}".format)
    table.loc[CLONING] = table.loc[CLONING].str.removeprefix("+")
    return table.rename(columns=names).reset_index()


def ablation() -> pd.DataFrame:
    """The gains over cloning on `planted`, and on its wider forms."""
    means = read_runs(RESULTS / "deep-ablation").pivot_table("score", "agent", "task")
    experiment = load_experiment("deep-ablation")
    labels = [agent.label for agent in experiment.agents]
    tasks = [task.label for task in experiment.tasks]
    table = (means - means.loc[CLONING]).loc[labels].drop(index=CLONING)
    table = table[tasks].map("{:+z.0f}".format, na_action="ignore")
    return table.rename(columns={"planted": "`planted`"}).rename_axis("variant").reset_index()


def carry_over() -> pd.DataFrame:
    """The agreement of the deep track's order of the agents with that of other benchmarks."""
    deep, control, small = (
        scored(read_runs(RESULTS / name)) for name in ("deep", "control", "d4rl-small")
    )
    others = {"`control`": control, "`d4rl-small`": small, "D4RL": published_d4rl_runs()}
    table, without_forks = (
        rank_agreement(runs, others) for runs in (deep, deep[~deep["task"].str.startswith("fork")])
    )
    taus = ["tau", "tau_low", "tau_high"]
    columns = {
        "its order, best first": [", ".join(map("`{}`".format, x)) for x in table["order"]],
        "τ with `deep`": table[taus].apply(interval, axis=1, digits=2),
        "τ without the forks": without_forks[taus].apply(interval, axis=1, digits=2),
    }
    return table[["benchmark"]].assign(**columns)


TABLES = {
    "deep": ranking,
    "deep-families": by_family,
    "deep-ablation": ablation,
    "carry-over": carry_over,
}
