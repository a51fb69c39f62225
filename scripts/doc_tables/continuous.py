"""The tables of the experiments with continuous actions."""

import pandas as pd

from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.settings import default_of
from pessibench.envs.tasks.built_in.locomotion import DIMENSIONS
from pessibench.suite.analysis.scores import CELL, scored, summarise
from pessibench.suite.analysis.statistics import mean
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.results import read_runs

from .formatting import RESULTS, interval

#: TD3+BC's gain over BC on D4RL, near step 100,000 of https://github.com/PreferredAI/ALH's curves.
PUBLISHED_GAINS = {"medium": 3.3, "medium-replay": 30.5, "medium-expert": 18.5}
#: The manual's names for the labels in `neural-bcp`.
BCP_FORMS = {
    "bc": "`bc`",
    "the paper's error": "minimax, at all states",
    "the paper's objective": "minimax, at initial states",
}
#: The manual's names for the labels in `d4rl-small` and its ablation, in the order of their table.
D4RL_VARIANTS = {
    "bc": "`bc`",
    "bc, half the steps": "`bc`, 5,000 steps",
    "td3bc": "`td3bc`",
    "td3bc, twice the steps": "`td3bc`, 20,000 steps",
    "the warm start alone": "the warm start alone",
    "bcp-neural": "`bcp-neural`",
    "cql": "`cql`",
    "cql, most pessimistic": "`cql`, `alpha_scale=5`",
}


def scores_and_gains(runs: pd.DataFrame) -> pd.DataFrame:
    """The agents' scores on each `data`, their means and their gains over `bc`, best first."""
    cells = runs.pivot(index=[*CELL, "data"], columns="agent", values="result")
    cells = cells[cells.mean().sort_values(ascending=False).index]
    table = cells.groupby("data").mean().map("{:z.0f}".format)
    table.loc["mean"] = cells.mean().map("{:.1f}".format)
    table.loc["gain over `bc`"] = {
        agent: interval(summarise(mean, cells.index.to_frame(), cells[agent] - cells["bc"]))
        for agent in cells.drop(columns="bc")
    }
    return table.rename(columns="`{}`".format).reset_index()


def control() -> pd.DataFrame:
    """The scores on the nine MuJoCo datasets."""
    runs = scored(read_runs(RESULTS / "control"))
    return scores_and_gains(runs.assign(data=runs["task"] + "-" + runs["behavior"]))


def control_gains() -> pd.DataFrame:
    """The mean gains over `bc` on each kind of MuJoCo data, beside TD3+BC's on D4RL."""
    means = read_runs(RESULTS / "control").pivot_table("score", "behavior", "agent")
    gains = means.drop(columns="bc").sub(means["bc"], axis=0)
    gains = gains[gains.mean().sort_values(ascending=False).index].rename(columns="`{}`".format)
    gains["published TD3+BC"] = PUBLISHED_GAINS
    return gains.map("{:+z.0f}".format).rename_axis("data").reset_index()


def hopper_hole() -> pd.DataFrame:
    """The scores at each size of the hole, with the distance to the data that it leaves."""
    runs = read_runs(RESULTS / "hopper-hole")
    means = runs.pivot_table("score", "hole_on_path", "agent")
    table = means[means.mean().sort_values(ascending=False).index].map("{:z.0f}".format)
    distances = runs.groupby("hole_on_path")["nearest_neighbor_distance"].mean()
    table = table.rename(columns="`{}`".format)
    table.insert(0, "distance to the data", distances.map("{:.2f}".format))
    return table.rename(index="{:g}".format).rename_axis("`hole_on_path`").reset_index()


def d4rl_small() -> pd.DataFrame:
    """The scores on D4RL's samples."""
    runs = scored(read_runs(RESULTS / "d4rl-small"))
    return scores_and_gains(runs.assign(data=runs["task"].str.removesuffix("-v2-10k")))


def d4rl_small_ablation() -> pd.DataFrame:
    """The mean scores on D4RL's samples, by kind of data, of four agents and their variants."""
    runs = pd.concat(read_runs(RESULTS / name) for name in ("d4rl-small", "d4rl-small-ablation"))
    runs = runs[runs["agent"].isin(D4RL_VARIANTS)].drop_duplicates(["agent", "task", "seed"])
    runs["data"] = runs["task"].str.extract(r"-(.*)-v2")
    table = runs.pivot_table("score", "agent", "data")
    table = table[["expert", "medium-expert", "medium", "medium-replay"]]
    table["all ten"] = runs.groupby("agent")["score"].mean()
    table = table.loc[[*D4RL_VARIANTS]].rename(index=D4RL_VARIANTS)
    return table.round().astype(int).rename_axis("variant").reset_index()


def continuous_selectors() -> pd.DataFrame:
    """Each selector's mean regret over each agent's grid, with the best selector first."""
    rows = pd.read_csv(RESULTS / "continuous-selectors" / "selection.csv").query("group == 'all'")
    table = rows.pivot(index="selector", columns="agent", values="regret")
    table = table.loc[table.mean(axis=1).sort_values().index]
    return table.rename(index="`{}`".format, columns="`{}`".format).reset_index()


def bcp_by_form() -> pd.DataFrame:
    """The score and the estimation error of each form of `bcp-neural`, on each task."""
    runs = read_runs(RESULTS / "neural-bcp")
    runs = runs.assign(error=runs["value_estimate"] - runs["true_value"])
    means = runs.groupby(["agent", "task"])[["score", "error"]].mean().unstack()
    table = pd.DataFrame(index=[agent.label for agent in load_experiment("neural-bcp").agents])
    for task in ("planted", "lqr"):
        table[f"`{task}`"] = means["score", task].round().astype(int)
        table[f"error on `{task}`"] = means["error", task].round(1)
    return table.rename(index=BCP_FORMS).rename_axis("form").reset_index()


def validation_gains() -> pd.DataFrame:
    """Each agent's gain over `bc` in `control-defaults`, at the default that it chose."""
    runs = read_runs(RESULTS / "control-defaults")
    is_mujoco = runs["task"].str.removesuffix("-v1").isin(DIMENSIONS)
    runs["tasks"] = is_mujoco.map({False: "validation families", True: "MuJoCo"})
    means = runs.groupby(["agent", "setting", "tasks", "task"])["score"].mean()
    means = means.groupby(["agent", "setting", "tasks"]).mean().unstack().iloc[:, ::-1]
    gains, rows = (means - means.loc["bc", ""]).round().astype(int), []
    for name in runs["agent"].drop_duplicates():
        if pessimism := AGENTS[name].pessimism:
            parameter = pessimism.on("control").parameter
            setting = f"{parameter}={default_of(AGENTS[name], parameter, 'control'):g}"
            rows.append({"agent": name, "default": f"`{setting}`", **gains.loc[name, setting]})
    return pd.DataFrame(rows).sort_values("validation families", ascending=False)


def against_d3rlpy() -> pd.DataFrame:
    """Our results beside d3rlpy's."""
    table = pd.read_csv(RESULTS / "against-d3rlpy" / "published.csv").drop(columns="source")
    return table.rename(columns={"mean": "pessibench", "published": "d3rlpy"})


TABLES = {
    "control": control,
    "control-gains": control_gains,
    "hopper-hole": hopper_hole,
    "d4rl-small": d4rl_small,
    "d4rl-small-ablation": d4rl_small_ablation,
    "continuous-selectors": continuous_selectors,
    "bcp-by-form": bcp_by_form,
    "validation-gains": validation_gains,
    "against-d3rlpy": against_d3rlpy,
}
