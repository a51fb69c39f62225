"""Measure how often each kind of 95% interval holds the truth, on simulated scores.

Usage: python scripts/interval_coverage.py
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pessibench.envs.types import Array
from pessibench.suite.analysis import statistics
from pessibench.suite.analysis.sampling import Sample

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


def covered(summary: Any, truth: float) -> float:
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


if __name__ == "__main__":
    measured = table(list(NOISES), repeats=2000)
    print("The least coverage over all designs, in percent")
    least = measured.pivot_table("covered", ["statistic", "noise"], "seeds", aggfunc="min")
    print((100 * least).round(1).to_string())
