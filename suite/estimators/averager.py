"""A value model that averages logged backups over similar rows, and so can't diverge.

It is fitted Q-evaluation with the trees held fixed (Ernst, Geurts and Wehenkel 2005). Run forward,
the same averages give how much more often a policy reaches a state than the log does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres

from ...algorithms.solvers.convergence import warn_unconverged
from ...envs.data.dataset import Dataset
from ...envs.types import Array
from .regions import Regions, incidence

# With fewer rows than this in its mean region, an action counts as never logged there.
LEAST_COUNT = 0.1


class Points(NamedTuple):
    """States, each with an action."""

    #: The region of each in every partition.
    regions: Array
    #: A discrete action's number. A continuous one has decided the regions, and is 0 here.
    actions: Array


@dataclass(frozen=True)
class Solution:
    #: For each region and action: the sum of its rows' backups.
    totals: Array
    #: For each region: the policy's discounted visits, over the log's visits, in one episode.
    ratios: Array
    #: The discounted chance of coming to an action that the log doesn't show there.
    unsupported: float
    #: The policy's discounted length of episode, up to there.
    length: float
    #: What an action is worth where the log doesn't show it.
    prior: float


class Averager:
    def __init__(
        self, data: Dataset, regions: Regions, logged: Points, gamma: float, ridge: float
    ) -> None:
        """`ridge` is in rows. It lets a policy out of a loop that never ends."""
        self._size, self._ridge = regions.size, ridge
        self._width = int(data.action_space.n) if isinstance(data.action_space, Discrete) else 1
        self._discounts = gamma * ~data.terminals
        self._members = self._cells(logged).T * logged.regions.shape[1]
        self._counts = self._members.sum(axis=1).reshape(self._size, self._width)

    def counts(self, regions: Array) -> Array:
        """The logged rows of each action in a point's mean region, shape (N, actions)."""
        return np.asarray(incidence(regions, self._size) @ self._counts)

    def q_values(self, regions: Array, solution: Solution) -> Array:
        counts, totals = self.counts(regions), incidence(regions, self._size) @ solution.totals
        means = (totals + self._ridge * solution.prior) / (counts + self._ridge)
        return np.where(counts >= LEAST_COUNT, means, solution.prior)

    def ratios(self, regions: Array, solution: Solution) -> Array:
        return np.asarray(solution.ratios[regions].mean(axis=1))

    def solve(self, starts: Points, arrivals: Points, rewards: Array, prior: float) -> Solution:
        """Evaluate the policy that takes these actions at the start states and at each s′."""
        members, discounts = self._members, self._discounts
        (first, first_lost), (onward, lost) = self._averaging(starts), self._averaging(arrivals)
        rewards = rewards + discounts * (1 - onward @ self._counts.ravel()) * prior
        backups = _fixed_point(lambda y: discounts * (onward @ (members @ y)), rewards, discounts)
        inflow = first.T @ np.ones(first.shape[0])
        weights = _fixed_point(
            lambda w: members.T @ (onward.T @ (discounts * w)), members.T @ inflow, discounts
        )
        flows = (inflow + onward.T @ (discounts * weights)).reshape(self._counts.shape)
        visits = (flows * self._counts).sum(axis=1) * starts.regions.shape[1]
        return Solution(
            totals=(members @ backups).reshape(self._counts.shape),
            ratios=visits / self._counts.sum(axis=1).clip(min=1),
            unsupported=float((first_lost.sum() + weights @ (discounts * lost)) / len(first_lost)),
            length=float(weights.sum() / len(first_lost)),
            prior=prior,
        )

    def _cells(self, points: Points) -> sparse.csr_array:
        cells = points.regions * self._width + points.actions[:, None]
        return incidence(cells, self._size * self._width)

    def _averaging(self, points: Points) -> tuple[sparse.csr_array, Array]:
        """From the cells' totals to each point's mean, and which points have none."""
        cells = self._cells(points)
        counts = cells @ self._counts.ravel()
        is_lost = counts < LEAST_COUNT
        cells.data *= np.repeat(~is_lost / (counts + self._ridge), points.regions.shape[1])
        return cells, is_lost


def _fixed_point(step: Callable[[Array], Array], constant: Array, discounts: Array) -> Array:
    """The x for which x = constant + step(x), where the step is linear and shrinks."""
    system = LinearOperator((len(constant),) * 2, lambda x: x - step(x), dtype=float)
    # A residual adds up over the horizon, which both γ and the ends of episodes limit.
    tolerance = float(np.clip(1e-2 * (1 - discounts.mean()), 1e-6, 1e-4))
    solution, failed = gmres(system, constant, rtol=tolerance, restart=40, maxiter=50)
    if failed:
        warn_unconverged("fitted Q-evaluation", "GMRES reached its limit of steps")
    return np.asarray(solution)
