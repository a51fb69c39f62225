"""The tables of the studies' summaries and claims."""

from functools import cache
from itertools import product

import pandas as pd

from pessibench.suite.analysis.scores import scored
from pessibench.suite.analysis.tracks import with_tracks
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.results import read_manifest, read_runs
from pessibench.suite.storage.study_tables import read_studies
from pessibench.suite.study import study_named

from .formatting import RESULTS, interval
from .rankings import GROUP_NAMES

#: The manual's names for the stored names of the parts that `auto`'s ablation removes.
AUTO_PARTS = {
    "the preferences": "action frequencies in the prior",
    "the narrowness": "measuring the narrowness (fixed at ¼)",
    "the fit": "fitting the prior",
    "the value of unseen states": "valuing unseen states above V_min",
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


def verdicts() -> pd.DataFrame:
    """The number of the paper's claims that have each verdict."""
    claims = pd.read_csv(RESULTS / "paper" / "claims.csv")
    return claims["verdict"].value_counts().to_frame().T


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


TABLES = {
    "standing": standing,
    "parts-of-auto": parts_of_auto,
    "rates": rates,
    "feature-families": feature_families,
    "tuned-on-logged": lambda: tuned_scores("logged"),
    "tuned-on-random": lambda: tuned_scores("random"),
    "weaker-assumptions": lambda: claims_of("assumptions"),
    "averaged-uncertainty": lambda: claims_of("averaging"),
    "verdicts": verdicts,
    "calibration": calibration,
}
