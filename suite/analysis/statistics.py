"""Summaries of scores, and their intervals over seeds. NaN is a missing score."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import comb

from ...envs.streams import stream
from ...envs.types import Array

#: From scores (…, N) to a summary (…), or several (…, K).
Statistic = Callable[[Array], Array]
_RESAMPLES = 2000
_NUMBERS_AT_ONCE = 2_000_000


def mean(scores: Array) -> Array:
    return _mean_where(scores, ~np.isnan(scores))


def iqm(scores: Array) -> Array:
    """The mean of the middle half. A quarter rounds down."""
    ordered, rank, count = _ranked(scores)
    return _mean_where(ordered, (rank >= count // 4) & (rank < count - count // 4))


def worst_decile(scores: Array) -> Array:
    """The mean of the lowest tenth, which rounds up."""
    return tail_means(scores, [10])[..., 0]


def tail_means(scores: Array, percents: Sequence[int]) -> Array:
    """The CVaR at each level: the mean of that share of the lowest scores, which rounds up."""
    ordered, rank, count = _ranked(scores)
    tails = [rank < np.ceil(count * percent / 100) for percent in percents]
    return np.stack([_mean_where(ordered, tail) for tail in tails], axis=-1)


def shares_above(scores: Array, thresholds: Array) -> Array:
    """A performance profile."""
    above = np.stack([(scores > threshold).sum(axis=-1) for threshold in thresholds], axis=-1)
    return np.asarray(above / (~np.isnan(scores)).sum(axis=-1, keepdims=True))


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


def with_interval(
    statistic: Statistic, strata: Sequence[Array], *, over_tasks: bool = False
) -> tuple[Any, Any, Any]:
    """The mean over tasks of each task's statistic, and a 95% percentile bootstrap interval.

    Each stratum is one task's (seeds, levels) table. Whole seeds are resampled within each task,
    because a seed's levels share their data. With a single seed anywhere, there is no interval.

    `over_tasks` takes the tasks themselves for a sample. They are few, so it gives a t interval.
    """
    of_tasks = np.stack([statistic(table.ravel()) for table in strata], axis=-1)
    estimate = mean(of_tasks)[()]
    if over_tasks:
        error = np.nanstd(of_tasks, axis=-1, ddof=1) / np.sqrt(len(strata))
        reach = stats.t.isf(0.025, len(strata) - 1) * error
        return estimate, estimate - reach, estimate + reach
    if min((~np.isnan(table)).any(axis=1).sum() for table in strata) < 2:
        return estimate, estimate * np.nan, estimate * np.nan
    chunk = int(np.clip(_NUMBERS_AT_ONCE // sum(table.size for table in strata), 1, _RESAMPLES))
    estimates = []
    for rows in _resampled_rows(tuple(map(len, strata)), chunk):
        draws = [table[own] for table, own in zip(strata, rows, strict=True)]
        by_task = [statistic(draw.reshape(chunk, -1)) for draw in draws]
        estimates.append(mean(np.stack(by_task, axis=-1)))
    found = np.concatenate(estimates)
    quantile = np.nanquantile if np.isnan(found).any() else np.quantile  # which is far quicker
    low, high = quantile(found, [0.025, 0.975], axis=0)
    return estimate, low, high


@lru_cache(maxsize=8)
def _resampled_rows(seeds: tuple[int, ...], chunk: int) -> list[list[Array]]:
    """For each chunk of resamples and each stratum. A report asks for the same ones many times."""
    rng = stream(0, "bootstrap")
    return [[rng.integers(n, size=(chunk, n)) for n in seeds] for _ in range(0, _RESAMPLES, chunk)]


def _ranked(scores: Array) -> tuple[Array, Array, Array]:
    count = (~np.isnan(scores)).sum(axis=-1, keepdims=True)
    return np.sort(scores, axis=-1), np.arange(scores.shape[-1]), count


def _mean_where(scores: Array, counted: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(counted, scores, 0).sum(axis=-1) / counted.sum(axis=-1))
