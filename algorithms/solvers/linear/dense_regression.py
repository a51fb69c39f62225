"""Ridge regression on features whose Λ is a full matrix: the data's own, or Fourier ones."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from ....envs.data.counts import move_counts, pair_counts
from ....envs.data.dataset import Dataset
from ....envs.storable import Storable
from ....envs.types import Array
from ...policies import Scores, TableScores
from .features import Fourier, Given
from .regression import Regression, Solver

_LEAST_NARROWNESS = 0.002


class DenseRegression(Regression):
    """Features whose Λ is a full d×d matrix."""

    #: The blocks on Λ's diagonal, outside which it is 0. Only a critic needs it whole.
    blocks: Array

    @cached_property
    def gram(self) -> Array:
        return np.asarray(linalg.block_diag(*self.blocks))

    @cached_property
    def inverse_blocks(self) -> Array:
        return np.linalg.inv(self.blocks)

    @cached_property
    def inverse(self) -> Array:
        return np.asarray(linalg.block_diag(*self.inverse_blocks))

    @cached_property
    def dimension(self) -> float:
        return float(self.features.size - self.ridge * np.einsum("bii->", self.inverse_blocks))

    def solve(self, vector: Array) -> Array:
        parts = vector.reshape(*self.blocks.shape[:2], -1)
        return np.asarray(self.inverse_blocks @ parts).reshape(vector.shape)

    def bellman_system(self, probs: Array) -> tuple[Array, Array, Solver]:
        start, onward = self.expected_features(probs)
        factors = linalg.lu_factor(self.gram - self.gamma * onward)
        weights = linalg.lu_solve(factors, start, trans=1)
        return weights, self.gram @ weights, lambda vector: linalg.lu_solve(factors, vector)

    @abstractmethod
    def expected_features(self, probs: Array) -> tuple[Array, Array]:
        """φ(s₀, π), and Φᵀφ(s′, π) over rows that aren't terminal. π may sum to under 1."""

    @abstractmethod
    def inflow(self, vector: Array) -> Array:
        """The transpose of `flow`: at each state of the support, Σ φᵀvector over rows into it."""

    @abstractmethod
    def second_moment(self, weights: Array) -> Array:
        """Σ weight φφᵀ over the support's pairs, for weights (k, A) of which few are not 0."""


class GivenRegression(DenseRegression):
    def __init__(self, data: Dataset, gamma: float, ridge: float, features: Given) -> None:
        states, _, d = features.table.shape
        super().__init__(
            data, gamma, ridge, states, data.next_observations, data.initial_observations
        )
        self.features = features
        self.table = features.table
        counts, rewards = pair_counts(data).ravel(), pair_counts(data, data.rewards).ravel()
        phi = features.table.reshape(-1, d)
        self.blocks = (phi.T @ (counts[:, None] * phi) + ridge * np.eye(d))[None]
        self.feature_sum, self.reward_moment = counts @ phi, rewards @ phi
        self._flow = (move_counts(data).T @ phi).T

    @property
    def support(self) -> Array:
        return np.arange(len(self.table))

    def q(self, theta: Array) -> Array:
        return np.asarray(self.table @ theta)

    def flow(self, values: Array) -> Array:
        return np.asarray(self._flow @ values)

    def width_function(self) -> Scores:
        return TableScores(_widths(self.table, self.inverse))

    def expected_features(self, probs: Array) -> tuple[Array, Array]:
        expected = np.einsum("sa,sad->sd", probs, self.table)
        return self.start @ expected, self._flow @ expected

    def inflow(self, vector: Array) -> Array:
        return np.asarray(vector @ self._flow)

    def second_moment(self, weights: Array) -> Array:
        return _weighted_square(self.table.reshape(weights.size, -1), weights.ravel())


class FourierRegression(DenseRegression):
    """Rows are sorted by action, because a row's features fill only that action's block."""

    def __init__(self, data: Dataset, gamma: float, ridge: float, features: Fourier) -> None:
        n, starts = len(data), len(data.initial_observations)
        order = np.argsort(data.actions, kind="stable")
        self._arrivals = np.argsort(order)
        super().__init__(data, gamma, ridge, n + starts, self._arrivals, n + np.arange(starts))
        self.features = self._fourier = features
        self._support = np.concatenate([data.next_observations[order], data.initial_observations])
        self._at_support = features.of_states(self._support)
        edges = np.searchsorted(data.actions[order], np.arange(features.actions + 1))
        self._rows = [slice(first, end) for first, end in pairwise(edges)]
        logged = features.of_states(data.observations[order])
        blocks = [logged[rows].T @ logged[rows] for rows in self._rows]
        self.blocks = np.stack(blocks) + ridge * np.eye(len(blocks[0]))
        self._logged = logged
        self.feature_sum, self.reward_moment = self.flow(np.ones(n)), self.flow(data.rewards[order])
        logged[data.terminals[order]] = 0  # from here on only backups use it
        self.narrowness = self._explained_share() + _LEAST_NARROWNESS

    def _explained_share(self) -> float:
        """The share of the logged actions' variance that the features explain, beyond chance.

        Random features fit values roughly, so pessimism on them mostly leads back to the behaviour.
        That helps only as far as the behaviour prefers some actions to others.
        """
        actions, size = self.blocks.shape[:2]
        inverse = np.linalg.inv(self.blocks.sum(axis=0))
        sums = self.feature_sum.reshape(actions, size)
        leads, others = sums - sums.mean(axis=0), max(actions - 1, 1)
        explained = actions / others * float(((leads @ inverse) * leads).sum())
        freedom = size - actions * self.ridge * float(np.trace(inverse))
        return max(explained - freedom - 3 * (2 * max(freedom, 0) / others) ** 0.5, 0.0) / self.n

    def arrivals(self, data: Dataset) -> Array:
        return self._arrivals

    @property
    def support(self) -> Array:
        return self._support

    def q(self, theta: Array) -> Array:
        return np.stack(
            [self._at_support @ block for block in theta.reshape(len(self._rows), -1)]
        ).T

    def flow(self, values: Array) -> Array:
        return np.concatenate([values[rows] @ self._logged[rows] for rows in self._rows])

    def width_function(self) -> Scores:
        return _FourierWidths(self._fourier, self.inverse_blocks)

    def expected_features(self, probs: Array) -> tuple[Array, Array]:
        start = (self.start[self.n :, None] * probs[self.n :]).T @ self._at_support[self.n :]
        onward, shortfall = [], 1 - probs.sum(axis=1)
        for rows, total in zip(self._rows, self._onward_totals, strict=True):
            logged, arrivals = self._logged[rows], self._at_support[rows]
            blocks = [logged.T @ (p[:, None] * arrivals) for p in probs[rows, :-1].T]
            # The last action has what is left of 1, which saves a product over all the rows.
            short = np.flatnonzero(shortfall[rows] > 1e-12)
            missing = logged[short].T @ (shortfall[rows][short, None] * arrivals[short])
            onward.append([*blocks, total - sum(blocks) - missing])
        return start.ravel(), np.block(onward)

    def inflow(self, vector: Array) -> Array:
        blocks = zip(self._rows, vector.reshape(len(self._rows), -1), strict=True)
        into_starts = np.zeros(len(self.start) - self.n)
        return np.concatenate(
            [*(self._logged[rows] @ block for rows, block in blocks), into_starts]
        )

    def second_moment(self, weights: Array) -> Array:
        blocks = [_weighted_square(self._at_support, own) for own in weights.T]
        return np.asarray(linalg.block_diag(*blocks))

    @cached_property
    def _onward_totals(self) -> list[Array]:
        return [self._logged[rows].T @ self._at_support[rows] for rows in self._rows]


@dataclass(frozen=True, eq=False)
class _FourierWidths(Storable, stored_as="fourier-widths"):
    features: Fourier
    #: Each action's block of Λ⁻¹.
    inverses: Array

    def __call__(self, observations: Array) -> Array:
        psi = self.features.of_states(observations)
        return np.stack([_widths(psi, inverse) for inverse in self.inverses], axis=1)


def _weighted_square(phi: Array, weights: Array) -> Array:
    counted = np.flatnonzero(weights)
    return np.asarray(phi[counted].T @ (weights[counted, None] * phi[counted]))


def _widths(phi: Array, inverse: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(((phi @ inverse) * phi).sum(axis=-1), 0.0)))
