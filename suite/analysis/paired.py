"""Comparing agents on the same data: paired differences, places, and who is tied for best."""

from dataclasses import dataclass

import numpy as np

from ...envs.types import Array
from .sampling import ROUNDING, Sample
from .statistics import Summary, mean

# A few seeds give so wide an interval that it can include 0 when every difference is large.
_MIN_CELLS_FOR_SIGN_TEST = 8


@dataclass(frozen=True)
class Comparison:
    """The `scores` (agents, N) of several agents on the same N cells."""

    sample: Sample
    scores: Array

    @property
    def best(self) -> int:
        """The agent with the highest mean."""
        return int(np.argmax(self.scores @ self.sample.weights))

    def leads(self, agent: int) -> Summary:
        """This agent's mean less each one's, with paired t intervals."""
        return mean(self.sample, self._gaps(agent))

    def p_values(self) -> Array:
        """For each pair (i, j): two-sided, and adjusted by Holm's method for all the pairs."""
        count = len(self.scores)
        pairs, adjusted = np.triu_indices(count, 1), np.zeros((count, count))
        means, variances = map(np.array, zip(*map(self._moments, range(count)), strict=True))
        plain = self.sample.p_value(means[pairs], variances[pairs])
        order = np.argsort(plain)
        stepped = np.maximum.accumulate(plain[order] * np.arange(len(plain), 0, -1))
        adjusted[pairs[0][order], pairs[1][order]] = stepped.clip(max=1)
        return np.where(self.sample.is_independent, adjusted + adjusted.T + np.eye(count), np.nan)

    def places(self) -> Array:
        """Each agent's place in the order of the means. Equal means share the higher place."""
        means = self.scores @ self.sample.weights
        return np.asarray(1 + (means > means[:, None] + self._rounding).sum(axis=1))

    def tied_for_best(self) -> Array:
        """Whether each agent can't be told from the one with the highest mean.

        It can if the leader's paired 95% interval over it is above 0, if the leader beats it in
        each of many cells, or if there are several tasks, and one rival beats it on them all.
        """
        leads, variances = self._moments(self.best)
        beaten = leads > self.sample.margin(variances) + self._rounding
        if self.scores.shape[1] >= _MIN_CELLS_FOR_SIGN_TEST and self.sample.sizes.min() > 1:
            beaten |= (self._gaps(self.best) > 0).all(axis=1)
        by_task = self.sample.task_means(self.scores)
        if by_task.shape[1] > 1:
            least_leads = (by_task - by_task[:, None]).min(axis=2)
            beaten |= least_leads.max(axis=1) > self._rounding
        return np.asarray(~beaten)

    @property
    def _rounding(self) -> float:
        return float(ROUNDING * np.abs(self.scores).max())

    def _gaps(self, agent: int) -> Array:
        gaps = self.scores[agent] - self.scores
        return np.where(np.abs(gaps) <= self._rounding, 0, gaps)

    def _moments(self, agent: int) -> tuple[Array, Array]:
        gaps = self._gaps(agent)
        return gaps @ self.sample.weights, self.sample.variances(self.sample.residuals(gaps))
