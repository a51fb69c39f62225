"""Regenerate the manual's tables, each of which stands between `<!-- NAME -->` and `<!-- end -->`.

Usage: python scripts/doc_tables.py
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path

import pandas as pd

from pessibench.algorithms.agent import Agent, supported_kinds
from pessibench.algorithms.hyperparameters import KIND_NAMES
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.settings import default_of
from pessibench.envs.spaces import Kind
from pessibench.envs.tasks.built_in.locomotion import DIMENSIONS
from pessibench.suite.analysis.gains import differences_from_rivals
from pessibench.suite.analysis.kinds import sorted_kinds
from pessibench.suite.analysis.scores import CELL, scored, summarise
from pessibench.suite.analysis.statistics import mean
from pessibench.suite.analysis.tracks import with_tracks
from pessibench.suite.commands.ranking import MARK, with_submissions
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.reporting.documents import templates
from pessibench.suite.storage.results import read_manifest, read_runs
from pessibench.suite.storage.study_tables import read_studies
from pessibench.suite.storage.submission import read_submission
from pessibench.suite.study import study_named

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CORE = load_experiment("core")
SHOWN = ["bcp", "pevi", "cql", "bcq", "auto", "fqi-floor", "fqi", "bc"]
#: TD3+BC's gain over BC on D4RL, near step 100,000 of https://github.com/PreferredAI/ALH's curves.
PUBLISHED_GAINS = {"medium": 3.3, "medium-replay": 30.5, "medium-expert": 18.5, "all nine": 17.5}
#: The manual's names for groups of tasks, where they differ from the stored names.
GROUP_NAMES = {"development": "validation", "set aside": "held-out"}
#: The manual's names for the stored names of the parts that `auto`'s ablation removes.
AUTO_PARTS = {
    "the preferences": "action frequencies in the prior",
    "the narrowness": "measuring the narrowness (fixed at ¼)",
    "the fit": "fitting the prior",
    "the value of unseen states": "valuing unseen states above V_min",
}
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
#: The manual's names for the stored names of `calibration`'s kinds of dataset.
CALIBRATION_DATA = {
    "finite": "tabular",
    "vector": "continuous observations",
    "customers": "simulated customers",
    "customers, well served": "customers, under a good behaviour policy",
    "drift": "rewards that change over time",
    "ramp-ups": "a changing behaviour policy",
    "rare harms": "rare large losses",
    "heavy tails": "heavy-tailed rewards",
    "gaps in support": "an action that is harmful where untried",
    "repeated rows": "duplicated episodes",
    "five errors, one best action": "a gain of 5 standard errors, from one action",
    "five errors, by segment": "the same, where the best action varies",
    "sparse tables": "tabular, with mostly rare pairs",
}


def markdown(table: pd.DataFrame) -> str:
    """A table as Markdown, with one decimal place, and with numbers aligned to the right."""

    def shown(name: object, value: object) -> str:
        text = "" if pd.isna(value) else f"{value:.1f}" if isinstance(value, float) else str(value)
        text = re.sub(r"-(?=0\.0+\b)", "", text)
        if name == "agent" and text:
            return f"`{text}`"
        return re.sub(r"(?<![\w`])-(?=\d)", "−", text)

    rows = [list(map(str, table)), *([shown(*x) for x in r.items()] for _, r in table.iterrows())]
    is_text = [any(re.search("[a-z]{3}", row[k]) for row in rows[1:]) for k in range(len(rows[0]))]
    header, *body = (f"| {' | '.join(row)} |".replace("  ", " ") for row in rows)
    return "\n".join([header, "|" + "".join("---|" if x else "--:|" for x in is_text), *body])


def interval(measured: Iterable[float], digits: int = 1) -> str:
    """An estimate as text, followed by its interval if it has one."""
    middle, low, high = (f"{number:.{digits}f}" for number in measured)
    return middle if low == "nan" else f"{middle} ({low} to {high})"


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


@cache
def summary(study: str, within: str = "") -> pd.DataFrame:
    """A study's summary, from its own results folder or from the one named `within`."""
    folder = RESULTS / (within or study)
    runs = None
    if not study_named(study).parts:
        runs = with_tracks(scored(read_runs(folder)), read_manifest(folder))
    return study_named(study).summary(read_studies(folder, runs)[study])


def standing() -> pd.DataFrame:
    """`auto`'s mean and largest regret over `core`'s families, beside its best rival's."""
    rows, table = summary("core").query("family == 'all' and behaviors == 'all'"), []
    for track, split in product(("tables", "features"), ("development", "set aside")):
        agents = rows[rows["group"] == f"{track}, {split}"].set_index("agent")
        ours, rival = agents.loc["auto"], agents.drop(index="auto")["regret"].idxmin()
        table.append(
            {
                "families": f"{track}, {GROUP_NAMES[split]}",
                "mean score": ours["mean"],
                "mean regret": ours["regret"],
                "largest regret": f"{ours['worst_regret']:.1f}, on {ours['worst_family']}",
                "best rival's mean regret": f"{agents.loc[rival, 'regret']:.1f} (`{rival}`)",
            }
        )
    return pd.DataFrame(table)


def parts_of_auto() -> pd.DataFrame:
    """The change in `auto`'s score without each of its parts."""
    table = summary("auto").replace({"without": AUTO_PARTS})
    changes = table[["change", "low", "high"]].apply(interval, axis=1)
    shown = ["without", "change", "random", "soft-70", "replay", "heuristics", "avoid-best"]
    return table.assign(change=changes)[shown]


def rates() -> pd.DataFrame:
    """The slope of each method's log suboptimality against log n."""
    table = summary("rates", within="paper")
    ends = table[["slope", "slope_low", "slope_high"]].to_numpy()
    return pd.DataFrame(
        {
            "method": table["agent"],
            "slope": [interval(row, digits=2) for row in ends],
            "suboptimality at the largest n": table["last_loss"].map("{:.3f}".format),
        }
    )


def feature_families() -> pd.DataFrame:
    """The features track's families, with their mean residuals and predicted winners."""
    table = summary("assumptions", within="features").drop_duplicates("family")
    names = {"linear_mdp": "linear MDP", "completeness": "complete", "realizability": "realizable"}
    shown = {name: table[column].map("{:.2f}".format) for column, name in names.items()}
    columns = {"family": daggered(table), "group": table["group"], **shown}
    return pd.DataFrame(columns | {"predicted": table["predicted"]})


def tuned_scores(behavior: str) -> pd.DataFrame:
    """Each tuned agent's mean score on each family of the features track, and BCP's lead."""
    table = summary("assumptions", within="features")
    table = table[table["behavior"] == behavior]
    agents = [entry.label for entry in load_experiment("features").agents]
    scores = table[agents].round().astype(int).rename(columns="`{}`".format)
    scores.insert(0, "family", daggered(table))
    leads = table[["lead", "lead_low", "lead_high"]].to_numpy()
    return scores.assign(lead=[interval(row) for row in leads])


def daggered(table: pd.DataFrame) -> "pd.Series[str]":
    """The names of a table's families, with a dagger on the held-out ones."""
    return table["family"] + table["is_held_out"].map({True: " †", False: ""})


def claims_of(study: str) -> pd.DataFrame:
    """A study's claims, each without its heading, and their verdicts."""
    claims = pd.read_csv(RESULTS / "paper" / "claims.csv")
    claims = claims[claims["study"] == study]
    ends = claims[["measured", "ci_low", "ci_high"]].to_numpy()
    shown = claims.assign(
        claim=claims["claim"].str.partition(": ")[2], measured=[interval(row) for row in ends]
    )
    return shown[["claim", "predicted", "measured", "verdict"]]


def solver() -> pd.DataFrame:
    """The timings of the exact solver."""
    return pd.read_csv(RESULTS / "speed" / "solver.csv").astype(object).astype({"states": int})


def calibration() -> pd.DataFrame:
    """How often `compare`'s bounds and claims hold, on each kind of dataset."""

    def out_of(some: str, whole: str) -> pd.Series:
        return (table[some].astype(str) + "/" + table[whole].astype(str)).where(table[whole] > 0)

    table = summary("calibration")
    kinds = table["kind"].replace(CALIBRATION_DATA)
    return pd.DataFrame({"data": kinds, "datasets": table["logs"]}).assign(
        **{
            "bounds that held": out_of("bounds_held", "bounds"),
            "false claims": out_of("claims_false", "claims"),
            "large gains certified": out_of("large_gains_certified", "large_gains"),
        }
    )


def means_by_data(folder: str) -> pd.DataFrame:
    """Each agent's mean score on each MuJoCo dataset, with the best agent first."""
    runs = scored(read_runs(RESULTS / folder))
    runs["data"] = runs["task"].str.removesuffix("-v1") + " " + runs["behavior"]
    means = runs.pivot_table("result", "agent", "data")
    return means.loc[means.mean(axis=1).sort_values(ascending=False).index]


def control(folder: str = "control") -> pd.DataFrame:
    """The scores of the agents that ran on every dataset."""
    return means_by_data(folder).dropna().round().astype(int).reset_index()


def control_gains() -> pd.DataFrame:
    """The paired gains over `bc` of the agents that ran on every dataset."""
    runs = scored(read_runs(RESULTS / "control"))
    cells = runs.pivot(index=[*CELL, "behavior"], columns="agent", values="result").dropna(axis=1)
    gains = cells.drop(columns="bc").sub(cells["bc"], axis=0)
    return pd.DataFrame(
        {"data": name}
        | {f"`{a}`": interval(summarise(mean, part.index.to_frame(), part[a])) for a in part}
        | {"published TD3+BC": PUBLISHED_GAINS[str(name)]}
        for name, part in [*gains.groupby("behavior"), ("all nine", gains)]
    )


def d4rl_small() -> pd.DataFrame:
    """The agents' scores on each of D4RL's samples, their means, and their gains over `bc`."""
    runs = scored(read_runs(RESULTS / "d4rl-small"))
    cells = runs.pivot(index=CELL, columns="agent", values="result")
    cells = cells[cells.mean().sort_values(ascending=False).index]
    table = cells.groupby("task").mean().map("{:z.0f}".format)
    table.index = table.index.str.removesuffix("-v2-10k")
    table.loc["mean"] = cells.mean().map("{:.1f}".format)
    table.loc["gain over `bc`"] = {
        agent: interval(summarise(mean, cells.index.to_frame(), cells[agent] - cells["bc"]))
        for agent in cells.drop(columns="bc")
    }
    return table.rename(columns="`{}`".format).rename_axis("data").reset_index()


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


def methods() -> pd.DataFrame:
    """Every method, with a link to its file and its default pessimism on each kind of task."""

    def link(method: type[Agent]) -> str:
        path = method.__module__.removeprefix("pessibench.").replace(".", "/")
        file = f"{path}/__init__.py" if (ROOT / path).is_dir() else f"{path}.py"
        return f"[`{method.name}`](../{file})"

    def default(method: type[Agent], kind: Kind) -> str:
        if kind not in supported_kinds(method()):
            return ""
        if method.pessimism is None:
            return "✓"
        parameter = method.pessimism.on(kind).parameter
        return f"`{parameter}={default_of(method, parameter, kind):g}`"

    kinds = sorted_kinds({method.pessimism_kind for method in AGENTS.values()})
    ours = sorted(AGENTS.values(), key=lambda m: (kinds.index(m.pessimism_kind), m.name))
    return pd.DataFrame(
        {"method": link(m), "kind": m.pessimism_kind}
        | {"paper": re.sub(r",.* (?=\d{4})", " et al. ", m.paper)}
        | {name: default(m, kind) for kind, name in KIND_NAMES.items()}
        for m in ours
    )


def speed() -> pd.DataFrame:
    """The time of one training step, beside JAX-CORL's."""
    rows = pd.read_csv(RESULTS / "speed" / "speed.csv", index_col=["agent", "actions", "hidden"])
    names = {"eager_ms": "eager", "compiled_ms": "compiled", "bfloat16_ms": "in bfloat16"}
    names |= {
        "jax_corl_ms": "JAX-CORL",
        "compiled_lead": "speed-up",
        "bfloat16_lead": "speed-up in bfloat16",
    }
    shown = rows[[*names]].map("{:.2f}".format, na_action="ignore")
    return shown.rename(columns=names).reset_index()


def gpu() -> pd.DataFrame:
    """The microseconds of one training step of a stack on a GPU, beside JAX-CORL's."""
    rows = pd.read_csv(RESULTS / "speed" / "gpu.csv", index_col=["agent", "hidden", "members"])
    times = {
        "float32_ms": "float32",
        "bfloat16_ms": "bfloat16",
        "jax_corl_ms": "JAX-CORL",
        "jax_corl_looped_ms": "JAX-CORL, looped",
    }
    ratios = {"float32_lead": "speed-up", "bfloat16_lead": "speed-up in bfloat16"}
    shown = (1000 * rows[[*times]]).map("{:.0f}".format).join(rows[[*ratios]].map("{:.2f}".format))
    return shown.reset_index().rename(columns=times | ratios | {"members": "stack"})


def submissions() -> pd.DataFrame:
    """Each submitted method's mean on each track, and its lead over the best built-in agent."""
    folders = sorted(path.parent for path in ROOT.glob("submissions/*/manifest.json"))
    runs, rows = scored(with_submissions(folders)[0]), []
    for stated, track in product(
        filter(None, map(read_submission, folders)), ("tables", "features")
    ):
        tasks = [task.label for task in CORE.tasks if track in task.groups]
        track_runs = runs[runs["task"].isin(tasks)]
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


def verdicts() -> pd.DataFrame:
    """The number of the paper's claims that have each verdict."""
    claims = pd.read_csv(RESULTS / "paper" / "claims.csv")
    return claims["verdict"].value_counts().to_frame().T


TABLES = {
    "headline": headline,
    "tables-by-sweep": lambda: by_sweep("tables"),
    "features-by-sweep": lambda: by_sweep("features"),
    "tables": lambda: core_ranking("tables"),
    "features": lambda: core_ranking("features"),
    "standing": standing,
    "parts-of-auto": parts_of_auto,
    "rates": rates,
    "feature-families": feature_families,
    "tuned-on-logged": lambda: tuned_scores("logged"),
    "tuned-on-random": lambda: tuned_scores("random"),
    "weaker-assumptions": lambda: claims_of("assumptions"),
    "averaged-uncertainty": lambda: claims_of("averaging"),
    "solver": solver,
    "networks": lambda: ranking("networks", "all"),
    "control": control,
    "validation-gains": validation_gains,
    "control-million": lambda: control("control-million"),
    "control-gains": control_gains,
    "d4rl-small": d4rl_small,
    "d4rl-small-ablation": d4rl_small_ablation,
    "continuous-selectors": continuous_selectors,
    "bcp-by-form": bcp_by_form,
    "difficulties": lambda: by_task("difficulties", "bcp", "pevi", "fqi"),
    "tuning": lambda: across(leaderboard("tuning").query("group == 'tables'"), "protocol"),
    "calibration": calibration,
    "against-d3rlpy": against_d3rlpy,
    "methods": methods,
    "speed": speed,
    "gpu": gpu,
    "verdicts": verdicts,
    "submissions": submissions,
}


def with_fresh_tables(text: str) -> str:
    """A page's text, with each of its generated tables made again."""

    def fresh(marker: re.Match[str]) -> str:
        return f"<!-- {marker[1]} -->\n{markdown(TABLES[marker[1]]())}\n<!-- end -->"

    return re.sub(r"<!-- (\S+) -->\n.*?<!-- end -->", fresh, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_fresh_tables(page.read_text("utf-8")), "utf-8")
