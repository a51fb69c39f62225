"""Measure how often each kind of 95% interval holds the truth, on simulated and real scores.

Usage: python scripts/interval_coverage.py
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pessibench.envs.types import Array
from pessibench.suite.analysis import statistics
from pessibench.suite.analysis.sampling import Sample
from pessibench.suite.analysis.scores import scored
from pessibench.suite.storage.results import read_runs

NOISES = {
    "normal": stats.norm(),
    "skewed": stats.gamma(4),
    "bounded": stats.beta(5, 2),
    "uniform": stats.uniform(),
}
SEEDS, TASKS = (2, 3, 5, 20), (1, 3, 13)
#: Tasks are fixed; or the noisiest has only two seeds; or each repeat draws its tasks anew.
DESIGNS = [
    *product(["fixed"], TASKS),
    *product(["unequal"], TASKS[1:]),
    *product(["drawn"], (4, 13)),
]
_LEVELS = 2  # of a seed, which share their noise, as they share their data
#: Statistics that take many samples at once get this many times the repeats.
_CHEAP = 25
#: Of `core`'s sizes and behaviours: one regime, one behaviour, one size, and all.
_REGIMES = ((1, 1), (3, 1), (1, 5), (3, 5))
#: What is redrawn from `core`, on how many tasks, in which regimes, and how many of them. Families
#: are redrawn where reports take them for a sample, and as `core`'s study does for each behaviour.
REDRAWS = [
    *product(["seeds"], (1, 3, 8), _REGIMES, (2, 3, 5, 10, 20)),
    *product(["families"], [13], _REGIMES[2:], (4, 7, 13)),
    ("families", 13, _REGIMES[1], 13),
]


class World:
    """Scores on tasks that differ in mean, and threefold in standard deviation."""

    def __init__(self, noise: str, design: str, tasks: int, seeds: int) -> None:
        self.noise, self.is_drawn = NOISES[noise], design == "drawn"
        self.rng, self.shape = np.random.default_rng(0), (tasks, seeds, _LEVELS)
        task, seed, _ = np.indices(self.shape).reshape(3, -1)
        self.ran = (seed < 2) | (task < tasks - 1) | (design != "unequal")
        self.sample = Sample.of(task[self.ran], seed[self.ran], over_tasks=self.is_drawn)

    def scores(self, repeats: int) -> Array:
        """Of every task and seed, whether or not it ran: (repeats, runs)."""
        tasks, seeds, _ = self.shape
        means = np.linspace(0, 4, tasks)[:, None, None]
        scales = np.geomspace(1, 3, tasks)[:, None, None]
        if self.is_drawn:
            means, scales = 3 * self._noise(repeats, tasks, 1, 1), np.ones(1)
        scores = means + scales * self._noise(repeats, tasks, seeds, 1) + np.arange(_LEVELS) / 2
        return np.asarray(scores.reshape(repeats, -1))

    def _noise(self, *shape: int) -> Array:
        drawn = self.noise.rvs(shape, random_state=self.rng)
        return np.asarray((self.noise.mean() - drawn) / self.noise.std())


def covered(summary: Any, truth: Array | float) -> float:
    """The fraction of the stated intervals that hold the truth, or NaN if none is stated."""
    _, low, high = summary
    return float(pd.Series((low <= truth) & (truth <= high))[~np.isnan(low)].mean())


def coverages(world: World, repeats: int) -> Iterator[tuple[str, float]]:
    population, sample = world.scores(_CHEAP * repeats), world.sample
    many, everything = population[:, world.ran], population.ravel()
    yield "mean", covered(statistics.mean(sample, many), everything.mean())
    for name, truth in (("proportion of 0.5", 0.5), ("proportion of 0.9", 0.9)):
        above = 1.0 * (many[:repeats] > np.quantile(everything, 1 - truth))
        yield name, covered(statistics.proportion(sample, above), truth)
    truths = {statistics.iqm: stats.trim_mean(everything, 0.25)}
    if world.shape[0] == 1:
        truths[statistics.median] = np.median(everything)
    for statistic, truth in truths.items():
        summaries = np.transpose([statistic(sample, scores) for scores in many[:repeats]])
        yield statistic.__name__, covered(summaries, truth)


def table(noises: list[str], repeats: int) -> pd.DataFrame:
    rows = [
        (noise, *design, seeds, *found)
        for noise, design, seeds in product(noises, DESIGNS, SEEDS)
        for found in coverages(World(noise, *design, seeds), repeats)
    ]
    return pd.DataFrame(rows, columns=["noise", "design", "tasks", "seeds", "statistic", "covered"])


def core_scores() -> Array:
    """On the tabular tasks: (tasks, agents, sizes, behaviours, seeds), NaN for a seed not run."""
    runs = scored(read_runs(Path(__file__).parents[1] / "results" / "core"))
    agents = runs["agent"].nunique()
    runs = runs[runs.groupby("task")["agent"].transform("nunique") == agents]
    scores = runs.pivot(
        index=["task", "agent", "size", "behavior"], columns="seed", values="result"
    )
    return scores.to_numpy().reshape(runs["task"].nunique(), agents, *_REGIMES[-1], -1)


def redrawn_coverages(
    core: Array, unit: str, tasks: int, regimes: tuple[int, int], count: int, repeats: int
) -> Iterator[tuple[str, float]]:
    """Each repeat picks tasks, two agents and regimes, and draws `count` units with replacement.

    The truth is the statistic of all the units that it draws from.
    """
    rng, over_tasks = np.random.default_rng(0), unit == "families"
    slow_repeats = repeats
    if np.prod(regimes) == 1:  # these are cheap to draw, and the nearest to 93%
        repeats *= 10
    if over_tasks:  # every task has the first two seeds
        core = core[..., :2]
    core = core[~np.isnan(core).any(axis=(1, 2, 3, 4))]
    own_tasks, agents, sizes, behaviors = (
        rng.random((repeats, available)).argsort()[:, :wanted]
        for available, wanted in zip(core.shape, (tasks, 2, *regimes), strict=False)
    )
    picks = zip(own_tasks, agents, sizes, behaviors, strict=True)
    population = np.array([core[np.ix_(*pick)] for pick in picks])
    # To (agents, repeats, units, runs of a unit).
    population = population.transpose(2, 0, *((1, 5) if over_tasks else (5, 1)), 3, 4)
    own, rival = population.reshape(*population.shape[:3], -1)
    drawn = np.arange(repeats)[:, None], rng.integers(own.shape[1], size=(repeats, count))
    units, within, _ = np.indices((count, population.shape[3], np.prod(regimes))).reshape(3, -1)
    sample = Sample.of(*((units, within) if over_tasks else (within, units)), over_tasks=over_tasks)
    for name, statistic, values in (
        ("mean", statistics.mean, own),
        ("paired difference", statistics.mean, own - rival),
        ("proportion", statistics.proportion, statistics.wins(own, rival)),
    ):
        summary = statistic(sample, values[drawn].reshape(repeats, -1))
        yield name, covered(summary, values.mean(axis=(1, 2)))
    many, everything = (x.reshape(repeats, -1)[:slow_repeats] for x in (own[drawn], own))
    truths = {statistics.iqm: stats.trim_mean(everything, 0.25, axis=1)}
    if tasks == 1:
        truths[statistics.median] = np.median(everything, axis=1)
    for statistic, truth in truths.items():
        summaries = np.transpose([statistic(sample, scores) for scores in many])
        yield statistic.__name__, covered(summaries, truth)


def redrawn_table(redraws: list[Any], repeats: int) -> pd.DataFrame:
    core = core_scores()
    rows = [
        (*redraw, *found)
        for redraw in redraws
        for found in redrawn_coverages(core, *redraw, repeats)
    ]
    return pd.DataFrame(rows, columns=["unit", "tasks", "regimes", "count", "statistic", "covered"])


def _print_least(measured: pd.DataFrame, kind: str, count: str) -> None:
    least = measured.pivot_table("covered", ["statistic", kind], count, aggfunc="min")
    print((100 * least.assign(least=least.min(axis=1))).round(1).to_string(), flush=True)


if __name__ == "__main__":
    print("The least coverage over all designs, in percent")
    _print_least(table(list(NOISES), repeats=2000), "noise", "seeds")
    _print_least(redrawn_table(REDRAWS, repeats=5000), "unit", "count")
