"""The interquartile mean, and its interval over seeds."""

from collections.abc import Sequence

import numpy as np

from ..envs.streams import stream
from ..envs.types import Array

_RESAMPLES = 2000
_NUMBERS_AT_ONCE = 2_000_000


def iqm(scores: Array) -> Array:
    """The mean of the middle half along the last axis, leaving out NaN. A quarter rounds down."""
    ordered = np.sort(scores, axis=-1)
    count = (~np.isnan(ordered)).sum(axis=-1, keepdims=True)
    rank = np.arange(ordered.shape[-1])
    middle = (rank >= count // 4) & (rank < count - count // 4)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(middle, ordered, 0).sum(axis=-1) / middle.sum(axis=-1))


def iqm_with_interval(strata: Sequence[Array]) -> tuple[float, float, float]:
    """The pooled IQM, and a 95% percentile bootstrap interval.

    Each stratum is one task's (seeds, levels) table. Whole seeds are resampled within each task,
    because a seed's levels share their data. With a single seed anywhere, there is no interval.
    """
    pooled = np.concatenate([table.ravel() for table in strata])
    estimate = float(iqm(pooled))
    if min((~np.isnan(table)).any(axis=1).sum() for table in strata) < 2:
        return estimate, np.nan, np.nan
    rng = stream(0, "bootstrap")
    chunk = int(np.clip(_NUMBERS_AT_ONCE // len(pooled), 1, _RESAMPLES))
    estimates = []
    for _ in range(0, _RESAMPLES, chunk):
        draws = [table[rng.integers(len(table), size=(chunk, len(table)))] for table in strata]
        estimates.append(iqm(np.hstack([draw.reshape(chunk, -1) for draw in draws])))
    low, high = np.nanquantile(np.concatenate(estimates), [0.025, 0.975])
    return estimate, float(low), float(high)
