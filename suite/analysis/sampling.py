"""How runs were sampled: which of them are independent, what each weighs, and a mean's error."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from ...envs.types import Array

ERROR_RATE = 0.05
#: Scores are skewed, so Student's t at 5% misses 12% of the time or more. At these nominal rates it
#: misses under 7%: see scripts/interval_coverage.py. The milder one needs many seeds, or many
#: levels in each, whose mean is nearer to normal. It also does for two seeds, whose t is so large.
_STRICT_RATE, _MILD_RATE = 0.01, 0.03
MANY_UNITS, MANY_LEVELS = 20, 5
#: Of the largest result, below which a difference is rounding. runs.csv holds eight digits.
ROUNDING = 1e-7


@dataclass(frozen=True)
class Sample:
    """The design of N runs, on tasks that weigh equally.

    A *unit* is a set of runs that is independent of the rest. It is a seed, with all its levels
    and tasks, since those share data or random numbers. Tasks with different sets of seeds form
    separate *strata*. Where the tasks stand for others, each task is a unit instead.
    """

    #: For each run: its task, its unit, and the group from whose mean it deviates by chance.
    tasks: Array
    units: Array
    groups: Array
    #: For each unit.
    strata: Array
    #: The nominal error rate at which a t interval covers as a 95% one should.
    nominal_rate: float
    #: False if the units depend on each other after all, so that no interval can be stated.
    is_independent: bool = True

    @classmethod
    def of(
        cls,
        tasks: ArrayLike,
        seeds: ArrayLike,
        *,
        over_tasks: bool = False,
        is_independent: bool = True,
    ) -> Self:
        """From each run's task and seed. `over_tasks` takes the tasks themselves for a sample."""
        task, seed = _numbered(tasks), _numbered(seeds)
        if over_tasks:
            strata = np.zeros(task.max() + 1, int)
            return cls(task, task, 0 * task, strata, _STRICT_RATE, is_independent)
        sets = [np.unique(seed[task == k]).tobytes() for k in range(task.max() + 1)]
        stratum = np.array([sets.index(own) for own in sets])[task]
        _, first, units = np.unique(
            stratum * len(seed) + seed, return_index=True, return_inverse=True
        )
        sizes = np.bincount(strata := _numbered(stratum[first]))
        are_few = ((sizes > 2) & (sizes < MANY_UNITS)).any() and levels_of(task, seed) < MANY_LEVELS
        rate = _STRICT_RATE if are_few else _MILD_RATE
        return cls(task, units, task, strata, rate, is_independent)

    @classmethod
    def of_seeds(cls, count: int) -> Self:
        """One value for each of `count` seeds."""
        return cls.of(np.zeros(count), np.arange(count))

    @property
    def weights(self) -> Array:
        """Each run's. They sum to 1."""
        runs = np.bincount(self.tasks)
        return np.asarray(1 / (len(runs) * runs[self.tasks]))

    @property
    def sizes(self) -> Array:
        """The number of units in each stratum."""
        return np.bincount(self.strata)

    def task_means(self, values: Array) -> Array:
        """From (…, N) to (…, tasks)."""
        return np.asarray(_sums(values, self.tasks) / np.bincount(self.tasks))

    def residuals(self, values: Array) -> Array:
        """From (…, N) to each unit's part (…, units) in the error of the weighted mean."""
        weights = self.weights
        means = _sums(weights * values, self.groups) / _sums(weights, self.groups)
        return _sums(weights * (values - means[..., self.groups]), self.units)

    def variances(self, residuals: Array) -> Array:
        """Each stratum's part (…, strata) in the variance of the mean. One unit gives NaN."""
        sizes = self.sizes
        return np.asarray(
            _sums(residuals**2, self.strata) * sizes / np.where(sizes > 1, sizes - 1, np.nan)
        )

    def margin(self, variances: Array, freedoms: Array | None = None) -> Array:
        """Half the width of the calibrated 95% interval. `freedoms` default to a mean's."""
        freedoms = self.sizes - 1 if freedoms is None else freedoms
        return t_margin(variances, freedoms, self.nominal_rate)

    def p_value(self, means: Array, variances: Array) -> Array:
        """Student's, scaled so that it is 5% where the calibrated interval just reaches 0."""
        plain = _t_p_value(means, variances, self.sizes - 1)
        return np.asarray(np.minimum(plain * ERROR_RATE / self.nominal_rate, 1))


def levels_of(tasks: Array, seeds: Array) -> float:
    """The runs for each seed, on the task that has the fewest. Both are numbered from 0."""
    stride = seeds.max() + 1
    return float(
        (np.bincount(tasks) / np.bincount(np.unique(tasks * stride + seeds) // stride)).min()
    )


def t_margin(variances: Array, freedoms: Array, error_rate: Array | float) -> Array:
    """Half the width of a two-sided t interval, from each stratum's variance and freedom.

    Strata are combined as by Banerjee (1961), each with its own t quantile. That holds for any
    variances, where Welch's approximation fails if a stratum of two seeds is the noisiest.
    """
    quantiles = stdtrit(freedoms, np.asarray(error_rate)[..., None] / 2)
    return np.asarray(np.sqrt((quantiles**2 * variances).sum(axis=-1)))


def _t_p_value(means: Array, variances: Array, freedoms: Array) -> Array:
    """The error rate at which each mean's interval just reaches 0."""
    ratios = -np.abs(means) / np.sqrt(variances.sum(axis=-1) + 1e-100)
    low, high = (
        (2 * stdtr(freedom, ratios)).clip(min=1e-100)
        for freedom in (freedoms.max(), freedoms.min())
    )
    while (high > 1.000001 * low).any():  # a bisection, which one stratum doesn't need
        middle = np.sqrt(low * high)
        reaches = t_margin(variances, freedoms, middle) >= np.abs(means)
        low, high = np.where(reaches, middle, low), np.where(reaches, high, middle)
    return np.asarray(high)


def _numbered(labels: ArrayLike) -> Array:
    return np.unique(labels, return_inverse=True)[1]


def _sums(values: Array, labels: Array) -> Array:
    """Along the last axis, the sum for each of the labels 0, 1, …, which must all occur."""
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(labels.max() + 1))
    return np.asarray(np.add.reduceat(values[..., order], starts, axis=-1))
