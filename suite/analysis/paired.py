"""Comparing agents on the same data, with an allowance for the number of comparisons.

Each task gives a table (seeds, agents) of mean results. Tasks weigh equally.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from ...envs.types import Array

ERROR_RATE = 0.05
_ROUNDING = 1e-6  # of the largest result. runs.csv holds eight digits


@dataclass(frozen=True)
class Differences:
    """Entry (i, j) is for agent i's mean less agent j's. With one seed, errors are NaN."""

    means: Array
    standard_errors: Array
    degrees_of_freedom: Array

    @classmethod
    def of(cls, tasks: Sequence[Array]) -> Self:
        """A paired t statistic, with Welch and Satterthwaite's degrees of freedom."""
        gaps = [table[:, :, None] - table[:, None, :] for table in tasks]
        means = np.mean([gap.mean(axis=0) for gap in gaps], axis=0)
        means[np.abs(means) <= _ROUNDING * max(np.abs(table).max() for table in tasks)] = 0
        freedoms = np.array([len(table) - 1 for table in tasks])[:, None, None]
        if freedoms.min() == 0:
            return cls(means, means * np.nan, np.ones_like(means))
        parts = np.array([gap.var(axis=0, ddof=1) / len(gap) for gap in gaps]) + 1e-100
        variances = parts.sum(axis=0)
        freedom = variances**2 / (parts**2 / freedoms).sum(axis=0)
        return cls(means, np.sqrt(variances) / len(tasks), freedom)

    def intervals(self) -> tuple[Array, Array]:
        """95% for each difference, taken alone."""
        reach = stats.t.isf(ERROR_RATE / 2, self.degrees_of_freedom) * self.standard_errors
        return self.means - reach, self.means + reach

    def p_values(self) -> Array:
        """Two-sided, and adjusted by Holm's method for all the pairs."""
        pairs = np.triu_indices(len(self.means), 1)
        plain = 2 * self._tail_areas()[pairs]
        order, adjusted = np.argsort(plain), np.zeros_like(self.means)
        stepped = np.maximum.accumulate(plain[order] * np.arange(len(plain), 0, -1))
        adjusted[pairs[0][order], pairs[1][order]] = stepped.clip(max=1)
        return np.asarray(adjusted + adjusted.T + np.eye(len(adjusted)))

    def ranks(self) -> tuple[Array, Array]:
        """The best and worst place that each agent could hold. All are right 95% of the time."""
        beats = (self.means > 0) & (self.p_values() < ERROR_RATE)
        return 1 + beats.sum(axis=0), len(beats) - beats.sum(axis=1)

    def could_be_best(self) -> Array:
        """Whether no rival is shown to be better. The truly best agent passes 95% of the time."""
        level = ERROR_RATE / max(len(self.means) - 1, 1)
        return np.asarray(~((self.means < 0) & (self._tail_areas() < level)).any(axis=1))

    def _tail_areas(self) -> Array:
        sizes = np.nan_to_num(np.abs(self.means) / self.standard_errors)
        return np.asarray(stats.t.sf(sizes, self.degrees_of_freedom))
