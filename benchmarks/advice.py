"""Does the advice from `core` hold on other instances, and can a log alone tell which applies?

    python benchmarks/advice.py results/core results/fresh OUT_FOLDER

Advice names an agent for each regime of `fresh`. It holds where that agent is within 5 points of
the best one. rules.csv tests the README's sentences, and advisers.csv other ways to choose.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from pessibench.envs import Dataset
from pessibench.envs.coverage.measures import estimated_width
from pessibench.envs.coverage.removals import BEST_SHARE
from pessibench.envs.data.counts import pair_counts
from pessibench.envs.data.subsets import best_rows, subset
from pessibench.suite.config.experiment_file import load_experiment

FAMILIES = ("random-mdp", "gridworld", "linear-mdp")
MARGIN, NEIGHBOURS = 5.0, 3
PLACE = ["task", "size", "behavior"]
#: Each sentence's regimes, and its agent. They were drawn from `core` before `fresh` was run.
RULES = {
    "expert data: copy it": (["expert"], "bc"),
    "random data: no pessimism": (["random"], "fqi"),
    "mediocre data: BCP": (["medium-broad", "medium"], "bcp"),
    "mediocre data: a bonus": (["medium-broad", "medium"], "pevi"),
}
#: Advisers that have only the log, each with the measures that it goes by.
MEASURES = {
    "rows for each logged pair": ["rows_a_pair"],
    "share of the actions tried": ["actions_tried"],
    "both of those": ["rows_a_pair", "actions_tried"],
    "estimated feature width": ["width"],
}


def measures_of(data: Dataset) -> dict[str, float]:
    """Coverage, from the log alone. The width is measured on the log's own best episodes."""
    counts = pair_counts(data)
    best = subset(data, np.flatnonzero(best_rows(data, BEST_SHARE)))
    return {
        "rows_a_pair": np.log(len(data) / np.count_nonzero(counts)),
        "actions_tried": counts.sum(axis=1) @ (counts > 0).mean(axis=1) / len(data),
        "width": np.log(estimated_width(data, best) / np.sqrt(len(data))),
    }


def regimes_of(name: str, folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What is known of each regime, from its first seed's log, and each agent's mean in it."""
    experiment = load_experiment(name)
    facts = pd.DataFrame(
        {"task": entry.label, "size": level.size, "behavior": level.behavior}
        | {"family": entry.source["name"]}
        | measures_of(entry.open().dataset_at(level, experiment.seeds.start))
        for entry in experiment.tasks
        if entry.source["name"] in FAMILIES
        for level in entry.levels
    )
    facts["step"] = facts.groupby("task")["size"].rank(method="dense") - 1
    means = pd.read_csv(folder / "regimes.csv").pivot(index=PLACE, columns="agent", values="mean")
    return facts, means.loc[pd.MultiIndex.from_frame(facts[PLACE])].reset_index(drop=True)


def outcome(losses: np.ndarray) -> dict[str, float]:
    held = {"regimes": len(losses), "held": int((losses <= MARGIN).sum())}
    return held | {"mean_regret": losses.mean(), "worst_regret": losses.max()}


def main(core: Path, fresh: Path, out: Path) -> None:
    (known, earlier), (new, means) = regimes_of("core", core), regimes_of("fresh", fresh)
    earlier, regrets = earlier[means.columns], means.rsub(means.max(axis=1), axis=0)

    def advised(adviser: str, likes: list[np.ndarray]) -> dict[str, object]:
        """Each new regime gets the agent that was best, on average, in those that it is like."""
        agents = [earlier.iloc[rows].mean().argmax() for rows in likes]
        return {"adviser": adviser} | outcome(regrets.to_numpy()[np.arange(len(new)), agents])

    rows = []
    for adviser, columns in {
        "one agent for all data": [],
        "size and behaviour": ["step", "behavior"],
        "size, behaviour and the kind of task": ["step", "behavior", "family"],
    }.items():
        alike = (new[columns].to_numpy()[:, None] == known[columns].to_numpy()).all(axis=2)
        rows.append(advised(adviser, [np.flatnonzero(row) for row in alike]))
    for adviser, columns in MEASURES.items():
        old, now = (
            table[columns].to_numpy() / known[columns].std().values for table in (known, new)
        )
        nearest = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(old).kneighbors(now)[1]
        same = known[["step", "behavior"]].to_numpy()[nearest[:, 0]] == new[["step", "behavior"]]
        rows.append(advised(adviser, list(nearest)) | {"square_found": same.all(axis=1).mean()})
    rules = [
        {"rule": text, "agent": agent}
        | outcome(regrets[agent][new["behavior"].isin(where)].to_numpy())
        for text, (where, agent) in RULES.items()
    ]
    out.mkdir(parents=True, exist_ok=True)
    for name, table in (("rules", pd.DataFrame(rules)), ("advisers", pd.DataFrame(rows))):
        table.to_csv(out / f"{name}.csv", index=False, float_format="%.3g")
        print(table.to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
