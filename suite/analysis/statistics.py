"""Summaries of scores, each with a 95% interval. Its ends are NaN where none would cover."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv, comb, ndtri

from ...envs.types import Array
from .sampling import ERROR_RATE, MANY_UNITS, ROUNDING, Sample, t_margin

#: An estimate and the ends of its interval: three numbers, or three arrays.
Summary = tuple[Any, Any, Any]
#: From a sample's design, and a value for each of its runs.
Statistic = Callable[[Sample, Array], Summary]
#: With fewer units than this in a tail, whose mean is skewed, its interval covers too seldom.
MIN_UNITS_IN_TAIL = 50


def mean(sample: Sample, values: Array) -> Summary:
    """The mean of the tasks' means, with a calibrated t interval. `values` may be (…, N)."""
    return _around(values @ sample.weights, _mean_margin(sample, values), sample, values)


def iqm(sample: Sample, values: Array) -> Summary:
    """The mean of the middle half of all tasks' runs (Agarwal et al. 2021), with Yuen's interval.

    A quarter of the runs rounds down, as in `scipy.stats.trim_mean`. Winsorising a few seeds hides
    their spread, so their interval is at least as wide as the mean's.
    """
    cut = len(values) // 4 / len(values)
    estimate, variances = _trimmed(sample, values, cut, 1 - cut)
    sizes = sample.sizes
    kept = sizes - 2 * (sizes // 4)
    # Yuen's variance and freedom count only the units that trimming keeps.
    variances *= (sizes - 1) * kept / (sizes * np.maximum(kept - 1, 1))
    reach = sample.margin(variances, kept - 1)
    if sizes.min() < MANY_UNITS:
        reach = np.maximum(reach, _mean_margin(sample, values))
    return _around(estimate, reach, sample, values)


def tail_mean(sample: Sample, values: Array, percent: int) -> Summary:
    """The CVaR: the mean of the lowest `percent` of all tasks' runs, whose number rounds up."""
    if percent == 100:
        return mean(sample, values)
    fraction = np.ceil(len(values) * percent / 100) / len(values)
    estimate, variances = _trimmed(sample, values, 0, fraction)
    in_tail = sample.sizes * percent / 100
    if in_tail.min() < MIN_UNITS_IN_TAIL:
        return estimate, np.nan, np.nan
    return _around(estimate, sample.margin(variances, in_tail - 1), sample, values)


def worst_decile(sample: Sample, values: Array) -> Summary:
    return tail_mean(sample, values, 10)


def proportion(sample: Sample, values: Array) -> Summary:
    """The mean of values (…, N) in [0, 1], with Korn and Graubard's (1998) interval.

    That is Clopper and Pearson's, for the number of independent trials that would be as precise.
    Each seed counts as at least one trial, and at most as one on each task.
    """
    estimate = np.clip(values @ sample.weights, 0, 1)
    # Clopper and Pearson allow for skew themselves, so this margin isn't calibrated.
    reach = t_margin(sample.variances(sample.residuals(values)), sample.sizes - 1, ERROR_RATE)
    trials = (estimate * (1 - estimate) + 1e-12) / ((reach / ndtri(ERROR_RATE / 2)) ** 2 + 1e-24)
    trials = trials.clip(sample.sizes.min(), _most_trials(sample))
    hits, misses = trials * estimate, trials * (1 - estimate)
    low = betaincinv(hits + 1e-12, misses + 1, ERROR_RATE / 2)
    high = betaincinv(hits + 1, misses + 1e-12, 1 - ERROR_RATE / 2)
    ends = np.where(sample.is_independent, [low, high], np.nan).round(12)
    return estimate, ends[0], ends[1]


def median(sample: Sample, values: Array) -> Summary:
    """The median of one task's runs, with the sign test's interval, which needs six seeds."""
    seeds = int(sample.sizes.min())
    rank = int((bdtr(np.arange(seeds), seeds, 0.5) <= ERROR_RATE / 2).sum())
    if not rank or not sample.is_independent:
        return np.median(values), np.nan, np.nan
    ordered, outside = np.sort(values), (rank - 1) * len(values) // seeds
    return np.median(values), ordered[outside], ordered[-1 - outside]


def jackknife(table: Array, summary: Callable[[Array], Array]) -> Summary:
    """A smooth `summary` of the column means of a (seeds, K) table, with Tukey's t interval."""
    seeds, estimate = len(table), summary(table.mean(axis=0))
    if seeds < MANY_UNITS:
        return estimate[()], estimate * np.nan, estimate * np.nan
    left_out = summary((table.sum(axis=0) - table) / (seeds - 1))
    pseudovalues = seeds * estimate - (seeds - 1) * left_out
    middle, low, high = mean(Sample.of_seeds(seeds), pseudovalues.T)
    return estimate[()], estimate + low - middle, estimate + high - middle


def wins(own: Array, other: Array) -> Array:
    """1 for a higher score, 0 for a lower, and ½ for one that differs only by rounding."""
    return np.where(np.isclose(own, other, rtol=1e-6, atol=1e-6), 0.5, own > other)


def mean_height(places: Array, heights: Array) -> Array:
    """The area under a curve, over its width, so that it has the units of a score."""
    return np.asarray(np.trapezoid(heights, places, axis=-1) / (places[-1] - places[0]))


def expected_best(scores: Array) -> Array:
    """For each k from 1 to K, the expected highest of k of the K scores, none drawn twice."""
    size = scores.shape[-1]
    below, tried = np.arange(size)[:, None], np.arange(1, size + 1)
    return np.asarray(np.sort(scores, axis=-1) @ (comb(below, tried - 1) / comb(size, tried)))


def _mean_margin(sample: Sample, values: Array) -> Array:
    return sample.margin(sample.variances(sample.residuals(values)))


def _around(estimate: Any, reach: Array, sample: Sample, values: Array) -> Summary:
    """Seeds that all agree give no interval, since they say nothing of how often one wouldn't."""
    varies = reach > ROUNDING * np.abs(values).max(axis=-1)
    reach = np.where(varies & sample.is_independent, reach, np.nan)
    return estimate, estimate - reach, estimate + reach


def _trimmed(sample: Sample, values: Array, start: float, end: float) -> tuple[float, Array]:
    """The mean between two weighted quantiles, and its variances, from the winsorised values."""
    order = np.argsort(values)
    edges = np.concatenate([[0], sample.weights[order].cumsum()])
    weights = np.diff(edges.clip(start, end))
    kept = values[order][weights > 1e-12]
    influence = values.clip(kept[0], kept[-1]) / (end - start)
    return values[order] @ weights / weights.sum(), sample.variances(sample.residuals(influence))


def _most_trials(sample: Sample) -> float:
    """Kish's effective size, if each unit's runs on a task were one trial."""
    draws = sample.tasks * len(sample.strata) + sample.units
    return float(1 / (np.bincount(draws, sample.weights) ** 2).sum())
