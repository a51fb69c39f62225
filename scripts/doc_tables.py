"""Rewrite each table of the manual that stands between `<!-- NAME -->` and `<!-- end -->`.

Usage: python scripts/doc_tables.py
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from typing import get_args

import pandas as pd

from pessibench.algorithms.agent import Agent, supported_kinds
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.settings import default_of
from pessibench.envs.spaces import Kind
from pessibench.suite.analysis.gains import leads_of
from pessibench.suite.analysis.kinds import in_order
from pessibench.suite.analysis.scores import CELL, scored, summarise
from pessibench.suite.analysis.statistics import mean
from pessibench.suite.commands.ranking import MARK, with_submissions
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.reporting.documents import templates
from pessibench.suite.storage.results import read_runs
from pessibench.suite.storage.study_tables import read_studies
from pessibench.suite.storage.submission import read_submission
from pessibench.suite.study import study_named

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CORE = load_experiment("core")
LEADERS = ("auto", "bcp", "pevi", "cql", "bcq", "soft-spibb", "duipi", "fqi-floor", "bc")
#: TD3+BC less BC on D4RL, around step 100,000 of the curves in https://github.com/PreferredAI/ALH.
PUBLISHED_GAINS = {"medium": 3.3, "medium-replay": 30.5, "medium-expert": 18.5, "all nine": 17.5}


def markdown(table: pd.DataFrame) -> str:
    def shown(name: object, value: object) -> str:
        text = "" if pd.isna(value) else f"{value:.1f}" if isinstance(value, float) else str(value)
        text = re.sub(r"-(?=0\.0+\b)", "", text)
        return f"`{text}`" if name == "agent" and text else re.sub(r"(?<![\w`])-(?=\d)", "−", text)

    rows = [list(map(str, table)), *([shown(*x) for x in r.items()] for _, r in table.iterrows())]
    is_text = [any(re.search("[a-z]{3}", row[k]) for row in rows[1:]) for k in range(len(rows[0]))]
    header, *body = (f"| {' | '.join(row)} |".replace("  ", " ") for row in rows)
    return "\n".join([header, "|" + "".join("---|" if x else "--:|" for x in is_text), *body])


def interval(measured: Iterable[float], digits: int = 1) -> str:
    middle, low, high = (f"{number:.{digits}f}" for number in measured)
    return middle if low == "nan" else f"{middle} ({low} to {high})"


def leaderboard(folder: str) -> pd.DataFrame:
    board = pd.read_csv(RESULTS / folder / "leaderboard.csv")
    means = board["mean"].map("{:.1f}".format)
    return board.assign(shown=means.where(~board["tied_for_best"], "**" + means + "**"))


def ranking(folder: str, group: str) -> pd.DataFrame:
    rows = leaderboard(folder).query("group == @group and protocol == 'default'")
    columns = ["rank", "agent", "kind", "mean", "regret", "worst_regret"]
    return rows.assign(mean=rows["shown"])[columns].rename(columns={"worst_regret": "at worst"})


def tables() -> pd.DataFrame:
    """`core`'s agents on its tables, and on each half of them."""
    board = leaderboard("core").set_index(["group", "agent"])
    gains = summary("core").query("behavior == 'all'").set_index("agent")[["gain", "gain_high"]]
    table = ranking("core", "tables").set_index("agent")[["rank", "kind", "mean"]]
    for half in ("development", "set aside"):
        table[half] = board.loc[f"tables, {half}", "mean"]
    table["gain"] = [f"{g:.1f} ± {h - g:.1f}" for g, h in gains.loc[table.index].to_numpy()]
    table["ms"] = (1000 * board.loc["tables", "train_seconds"]).round().astype(int)
    return table.reset_index()[["rank", "agent", *table.columns[1:]]]


def across(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Agents, best first, against the values of `column`. Bold is tied for first."""
    regrets = rows.groupby(column)["mean"].transform("max") - rows["mean"]
    order = regrets.groupby(rows["agent"]).mean().sort_values(kind="stable").index
    table = rows.pivot(index="agent", columns=column, values="shown")
    return table.loc[order].reset_index()


def by_task(folder: str, *agents: str) -> pd.DataFrame:
    rows = leaderboard(folder).query("protocol == 'default'")
    rows = rows[rows["group"].isin(set(read_runs(RESULTS / folder)["task"]))]
    rows = rows[rows["agent"].isin(agents)] if agents else rows
    return across(rows.assign(task=rows["group"].str.replace(r"-v\d+", "", regex=True)), "task")


@cache
def summary(study: str, within: str = "") -> pd.DataFrame:
    folder = RESULTS / (within or study)
    runs = None if study_named(study).parts else scored(read_runs(folder))
    return study_named(study).summary(read_studies(folder, runs)[study])


def families() -> pd.DataFrame:
    table = by_task("core", *LEADERS).set_index("agent")[[t.label for t in CORE.tasks]]
    table = table.rename(index="`{}`".format).T
    table.index = table.index + ["†" * ("set aside" in task.groups) for task in CORE.tasks]
    return table.reset_index()


def advice() -> pd.DataFrame:
    """On the families set aside: in how many regimes the advice holds, and each leading agent."""
    rows = summary("core").query("behavior == 'all'").nlargest(9, "set_aside")
    held = {
        name if name == "advice" else f"`{name}`": [n]
        for name, n in rows[["agent", "held"]].to_numpy()
    }
    return pd.DataFrame({"regimes": [rows["regimes"].iloc[0]]} | held)


def standing() -> pd.DataFrame:
    """`auto` in `core`: against the best other agent overall, and against each regime's."""
    runs, table = scored(read_runs(RESULTS / "core")), []
    groups: dict[str, list[str]] = {}
    for task in filter(lambda task: task.groups, CORE.tasks):
        groups.setdefault(", ".join(task.groups), []).append(task.label)
    for name, tasks in (groups | {"icu-sepsis": ["icu-sepsis"]}).items():
        own = runs[runs["task"].isin(tasks)]
        cells = own.pivot_table("result", ["task", "size", "behavior", "seed"], "agent")
        regimes = cells.groupby(["task", "size", "behavior"]).mean()
        others = regimes.drop(columns="auto")
        leads = cells["auto"] - cells[rival := others.mean().idxmax()]
        lead = interval(summarise(mean, leads.index.to_frame(), leads))
        regret = (others.max(axis=1) - regimes["auto"]).mean()
        table.append((name, regimes["auto"].mean(), rival, lead, regret))
    return pd.DataFrame(table, columns=["tasks", "`auto`", "agent", "lead over it", "regret"])


def parts_of_auto() -> pd.DataFrame:
    table = summary("auto")
    changes = table[["change", "low", "high"]].apply(interval, axis=1)
    return table.assign(change=changes).drop(columns=["low", "high"])


def rates() -> pd.DataFrame:
    table = summary("rates", within="paper")
    ends = table[["slope", "slope_low", "slope_high"]].to_numpy()
    return pd.DataFrame(
        {
            "method": table["agent"],
            "slope": [interval(row, digits=2) for row in ends],
            "loss at the largest n": table["last_loss"].map("{:.3f}".format),
            "ms": table["milliseconds"],
        }
    )


def solver() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "speed" / "solver.csv").astype(object).astype({"states": int})


def calibration() -> pd.DataFrame:
    def out_of(some: str, whole: str) -> pd.Series:
        return (table[some].astype(str) + "/" + table[whole].astype(str)).where(table[whole] > 0)

    table = summary("calibration")
    return table[["kind", "logs"]].assign(
        **{
            "bounds held": out_of("bounds_held", "bounds"),
            "claims false": out_of("claims_false", "claims"),
            "large gains certified": out_of("large_gains_certified", "large_gains"),
        }
    )


def means_by_data(folder: str) -> pd.DataFrame:
    """Each agent's mean on each body and behaviour, with the best agent first."""
    runs = scored(read_runs(RESULTS / folder))
    runs["data"] = runs["task"].str.removesuffix("-v1") + " " + runs["behavior"]
    means = runs.pivot_table("result", "agent", "data")
    return means.loc[means.mean(axis=1).sort_values(ascending=False).index]


def control(folder: str = "control") -> pd.DataFrame:
    return means_by_data(folder).dropna().round().astype(int).reset_index()


def control_costly() -> pd.DataFrame:
    means = means_by_data("control")
    costly = means[means.isna().any(axis=1)].dropna(axis=1).round().astype(int)
    return costly.T.rename(columns="`{}`".format).reset_index()


def control_gains() -> pd.DataFrame:
    """Over `bc`, on the same logs, for the agents that ran on every body."""
    runs = scored(read_runs(RESULTS / "control"))
    cells = runs.pivot(index=[*CELL, "behavior"], columns="agent", values="result").dropna(axis=1)
    gains = cells.drop(columns="bc").sub(cells["bc"], axis=0)
    return pd.DataFrame(
        {"data": name}
        | {f"`{a}`": interval(summarise(mean, part.index.to_frame(), part[a])) for a in part}
        | {"published TD3+BC": PUBLISHED_GAINS[str(name)]}
        for name, part in [*gains.groupby("behavior"), ("all nine", gains)]
    )


def score_and_error(runs: pd.DataFrame, by: str) -> pd.DataFrame:
    runs = runs.assign(**{"estimate less truth": runs["value_estimate"] - runs["true_value"]})
    return runs.groupby(by)[["score", "estimate less truth"]].mean().round().astype(int)


def bcp_by_lambda() -> pd.DataFrame:
    runs = read_runs(RESULTS / "control-defaults").query("method == 'bcp-neural'")
    table = score_and_error(runs, "lam_scale").T.rename(columns="{:g}".format)
    return table.rename_axis("at `lam_scale`").reset_index()


def bcp_by_form() -> pd.DataFrame:
    runs = read_runs(RESULTS / "neural-bcp").query("agent not in ('bc', 'frozen')")
    return score_and_error(runs, "agent").rename_axis("pessimism at, error").reset_index()


def bcp_as_a_judge() -> pd.DataFrame:
    runs = read_runs(RESULTS / "neural-bcp").query("agent == 'frozen'")
    means = runs.groupby("warm_start")[["true_value", "value_estimate"]].mean().round().astype(int)
    table = means.T.rename(columns="{:g}".format, index=lambda name: name.replace("_", " "))
    return table.rename_axis("share of the steps spent cloning").reset_index()


def control_defaults() -> pd.DataFrame:
    """Each agent's mean score at its default, and at the best and worst of its inner values."""
    runs = read_runs(RESULTS / "control-defaults").query("agent == method and setting != ''")
    means, columns = runs.groupby(["method", "setting"])["score"].mean(), {}
    for name, method in sorted(AGENTS.items()):
        if name in means and method.pessimism:
            setting, grid = (own := method.pessimism.on("control")).parameter, own.grid
            scores = {x: round(means[name, f"{setting}={x:g}"]) for x in grid[1:-1]}
            default = scores[default_of(method, setting, "control")]
            columns[f"`{name}`"] = default, max(scores.values()), min(scores.values())
    return pd.DataFrame({"score at": ["default", "best", "worst"]} | columns)


def against_d3rlpy() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "against-d3rlpy" / "published.csv").drop(columns="source")


def methods() -> pd.DataFrame:
    def default(method: type[Agent], kind: Kind) -> str:
        if kind not in supported_kinds(method()):
            return ""
        if method.pessimism is None:
            return "✓"
        setting = method.pessimism.on(kind).parameter
        return f"`{setting}={default_of(method, setting, kind):g}`"

    kinds = in_order({method.pessimism_kind for method in AGENTS.values()})
    ours = sorted(AGENTS.values(), key=lambda m: (kinds.index(m.pessimism_kind), m.name))
    return pd.DataFrame(
        {"agent": m.name, "kind": m.pessimism_kind}
        | {"paper": re.sub(r",.* (?=\d{4})", " et al. ", m.paper)}
        | {kind: default(m, kind) for kind in get_args(Kind)}
        for m in ours
    )


def speed() -> pd.DataFrame:
    rows = pd.read_csv(RESULTS / "speed" / "speed.csv", index_col=["agent", "actions", "hidden"])
    names = {"eager_ms": "eager", "compiled_ms": "compiled", "bfloat16_ms": "in bfloat16"}
    names |= {
        "jax_corl_ms": "JAX-CORL",
        "compiled_lead": "lead",
        "bfloat16_lead": "lead in bfloat16",
    }
    shown = rows[[*names]].map("{:.2f}".format, na_action="ignore")
    return shown.rename(columns=names).reset_index()


def submissions() -> pd.DataFrame:
    folders = sorted(path.parent for path in ROOT.glob("submissions/*/manifest.json"))
    runs, rows = scored(with_submissions(folders)[0]), []
    for stated, track in product(
        filter(None, map(read_submission, folders)), ("tables", "features")
    ):
        own = runs[runs["task"].isin([task.label for task in CORE.tasks if track in task.groups])]
        label = stated.agent + MARK
        if len(leads := leads_of(label, own)):
            rival, *lead = leads[~leads["rival"].str.endswith(MARK)].iloc[0]
            level = own[own["agent"] == label].groupby("task")["result"].mean().mean()
            budget = templates().filters["markdown"](" ".join(stated.tuned_on.split()))
            rows.append(
                (
                    stated.agent,
                    track,
                    level,
                    f"{interval(lead)} over `{rival}`",
                    f"{stated.settings_tried}, on {budget}",
                )
            )
    return pd.DataFrame(rows, columns=["agent", "track", "mean", "lead", "settings tried"])


def verdicts() -> pd.DataFrame:
    claims = pd.read_csv(RESULTS / "paper" / "claims.csv")
    return claims["verdict"].value_counts().to_frame().T


TABLES = {
    "tables": tables,
    "features": lambda: ranking("core", "features"),
    "families": families,
    "advice": advice,
    "standing": standing,
    "parts-of-auto": parts_of_auto,
    "rates": rates,
    "ranges": lambda: summary("ranges"),
    "solver": solver,
    "networks": lambda: ranking("networks", "all"),
    "control": control,
    "control-costly": control_costly,
    "control-million": lambda: control("control-million"),
    "control-gains": control_gains,
    "bcp-by-lambda": bcp_by_lambda,
    "bcp-by-form": bcp_by_form,
    "bcp-as-a-judge": bcp_as_a_judge,
    "control-defaults": control_defaults,
    "difficulties": lambda: by_task("difficulties", "bcp", "pevi", "fqi"),
    "tuning": lambda: across(leaderboard("tuning").query("group == 'tables'"), "protocol"),
    "calibration": calibration,
    "against-d3rlpy": against_d3rlpy,
    "methods": methods,
    "speed": speed,
    "verdicts": verdicts,
    "submissions": submissions,
}


def with_fresh_tables(text: str) -> str:
    def fresh(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{markdown(TABLES[found[1]]())}\n<!-- end -->"

    return re.sub(r"<!-- (\S+) -->\n.*?<!-- end -->", fresh, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_fresh_tables(page.read_text("utf-8")), "utf-8")
