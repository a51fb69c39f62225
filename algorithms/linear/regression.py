"""A dataset reduced to what ridge regression on fixed features needs.

With Φ the (n, d) features of the logged pairs, Λ = ΦᵀΦ + ridge·I. Values are kept at the *support*:
the k states that a backup or an episode's start refers to. In a finite task those are the S
states, so nothing here grows with n once the data has been counted.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from ...envs.data.counts import move_counts, pair_counts
from ...envs.data.dataset import Dataset
from ...envs.storable import Storable
from ...envs.tasks.mdp import averaging_matrix
from ...envs.types import Array
from ..markov_chain import DiscountedChain
from ..policies import Scores, TableScores
from ..scales import horizon, reward_unit
from .features import Features, Fourier, Given, OneHot

Solver = Callable[[Array], Array]


class Regression(ABC):
    features: Features
    #: Φᵀ1 and Φᵀr.
    feature_sum: Array
    reward_moment: Array

    def __init__(
        self, data: Dataset, gamma: float, ridge: float, size: int, arrivals: Array, starts: Array
    ) -> None:
        """`arrivals` and `starts` place each s′ and each start state in a support of `size`."""
        self.n = len(data)
        self.gamma = gamma
        self.ridge = ridge
        self.observation_space = data.observation_space
        self.v_min, self.v_max = data.value_range(gamma)
        self.reward_unit = reward_unit(data)
        self.horizon = horizon(data, gamma)
        self.start = np.bincount(starts, minlength=size) / len(starts)
        self._mean_reward = float(data.rewards.mean())
        #: The one value that, given to every state, equals its own mean backup.
        self.typical_value = self._mean_reward * self.horizon
        live, surprise = ~data.terminals, data.rewards - self._mean_reward
        self._reward_variance = float(surprise.var())
        self._arrival_share = np.bincount(arrivals, live, size) / self.n
        self._arrival_surprise = np.bincount(arrivals, live * surprise, size) / self.n

    def arrivals(self, data: Dataset) -> Array:
        """Where each s′ of this regression's data is in the support."""
        return data.next_observations

    def fit(self, values: Array, prior: float) -> Array:
        """θ for which prior + φᵀθ is the ridge regression of r + γ V(s′), shrunk to `prior`."""
        return self.solve(self.moment(values, prior))

    def moment(self, values: Array, prior: float) -> Array:
        """Φᵀ(r + γ V(s′) − prior), where a terminal s′ is worth 0."""
        return self.reward_moment + self.gamma * self.flow(values) - prior * self.feature_sum

    @cached_property
    def floor_moment(self) -> Array:
        """The moment of r + γ V_min − V_min: what is left to fit once f is V_min + φᵀθ."""
        return self.moment(np.full(len(self.start), self.v_min), self.v_min)

    def mean_backup(self, values: Array) -> float:
        return self._mean_reward + self.gamma * float(self._arrival_share @ values)

    def residual_deviation(self, values: Array) -> float:
        """The standard deviation of r + γ V(s′) about its regression."""
        onward = self.gamma * values
        mean_onward = self._arrival_share @ onward
        variance = (
            self._reward_variance
            + 2 * self._arrival_surprise @ onward
            + self._arrival_share @ (onward - mean_onward) ** 2
            + (1 - self._arrival_share.sum()) * mean_onward**2
        )
        moment = self.moment(values, self.mean_backup(values))
        theta = self.solve(moment)
        unexplained = self.n * variance - theta @ moment - self.ridge * theta @ theta
        return float(np.sqrt(max(unexplained, 0.0) / max(self.n - self.dimension, 1.0)))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray))

    @property
    def samples_per_dimension(self) -> float:
        return self.n / max(self.dimension, 1.0)

    @property
    @abstractmethod
    def dimension(self) -> float:
        """The effective dimension, tr(Λ⁻¹ΦᵀΦ)."""

    @abstractmethod
    def q(self, theta: Array) -> Array:
        """φᵀθ at the support, shape (k, A)."""

    @abstractmethod
    def flow(self, values: Array) -> Array:
        """Φᵀ V(s′), over the rows that aren't terminal."""

    @abstractmethod
    def solve(self, vector: Array) -> Array:
        """Λ⁻¹ vector."""

    @abstractmethod
    def width_function(self) -> Scores:
        """From observations to √(φᵀΛ⁻¹φ), shape (N, A). It keeps no data alive."""

    @property
    @abstractmethod
    def support(self) -> Array:
        """The observations at which values are kept."""

    @abstractmethod
    def bellman_system(self, probs: Array) -> tuple[Array, Array, Solver]:
        """With B = Λ − γ Φᵀφ(s′, π) and w = B⁻ᵀ φ(s₀, π): w, Λw, and a solver for B."""

    @abstractmethod
    def bellman_matrices(self, probs: Array) -> tuple[Array, Array, Array]:
        """φ(s₀, π), and B and Λ⁻¹B as dense matrices."""


class TabularRegression(Regression):
    """One-hot features, for which Λ is diagonal and B reduces to an S×S system."""

    def __init__(self, data: Dataset, gamma: float, ridge: float, features: OneHot) -> None:
        states = features.states
        super().__init__(
            data, gamma, ridge, states, data.next_observations, data.initial_observations
        )
        self.features = features
        self._shape = (states, features.actions)
        self.feature_sum, self._moves = pair_counts(data).ravel(), move_counts(data)
        self.reward_moment = pair_counts(data, data.rewards).ravel()
        self._gram = self.feature_sum + ridge
        self._model = sparse.diags_array(1 / self._gram) @ self._moves

    @cached_property
    def dimension(self) -> float:
        return float((self.feature_sum / self._gram).sum())

    @property
    def support(self) -> Array:
        return np.arange(self._shape[0])

    def q(self, theta: Array) -> Array:
        return theta.reshape(self._shape)

    def flow(self, values: Array) -> Array:
        return np.asarray(self._moves @ values)

    def solve(self, vector: Array) -> Array:
        return np.asarray(vector / self._gram)

    def width_function(self) -> Scores:
        return TableScores(self.q(self._gram**-0.5))

    def bellman_system(self, probs: Array) -> tuple[Array, Array, Solver]:
        average = averaging_matrix(probs)
        chain = DiscountedChain(average @ self._model, self.gamma)
        occupancy = average.T @ chain.visits(self.start)

        def solve(vector: Array) -> Array:
            rewards = self.solve(vector)
            values = chain.values(average @ rewards)
            return np.asarray(rewards + self.gamma * (self._model @ values))

        return self.solve(occupancy), occupancy, solve

    def bellman_matrices(self, probs: Array) -> tuple[Array, Array, Array]:
        average = averaging_matrix(probs)
        reduced = np.eye(probs.size) - self.gamma * (self._model @ average).toarray()
        return average.T @ self.start, self._gram[:, None] * reduced, reduced


class DenseRegression(Regression):
    """Features whose Λ is a full d×d matrix."""

    gram: Array

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.gram)

    @cached_property
    def dimension(self) -> float:
        return float(len(self.gram) - self.ridge * np.trace(self.inverse))

    def solve(self, vector: Array) -> Array:
        return np.asarray(self.inverse @ vector)

    def bellman_system(self, probs: Array) -> tuple[Array, Array, Solver]:
        start, onward = self._expected_features(probs)
        factors = linalg.lu_factor(self.gram - self.gamma * onward)
        weights = linalg.lu_solve(factors, start, trans=1)
        return weights, self.gram @ weights, lambda vector: linalg.lu_solve(factors, vector)

    def bellman_matrices(self, probs: Array) -> tuple[Array, Array, Array]:
        start, onward = self._expected_features(probs)
        system = self.gram - self.gamma * onward
        return start, system, self.inverse @ system

    @abstractmethod
    def _expected_features(self, probs: Array) -> tuple[Array, Array]:
        """φ(s₀, π), and Φᵀφ(s′, π) over the rows that aren't terminal."""


class GivenRegression(DenseRegression):
    def __init__(self, data: Dataset, gamma: float, ridge: float, features: Given) -> None:
        states, _, d = features.table.shape
        super().__init__(
            data, gamma, ridge, states, data.next_observations, data.initial_observations
        )
        self.features = features
        self._table = features.table
        counts, rewards = pair_counts(data).ravel(), pair_counts(data, data.rewards).ravel()
        phi = features.table.reshape(-1, d)
        self.gram = phi.T @ (counts[:, None] * phi) + ridge * np.eye(d)
        self.feature_sum, self.reward_moment = counts @ phi, rewards @ phi
        self._flow = (move_counts(data).T @ phi).T

    @property
    def support(self) -> Array:
        return np.arange(len(self._table))

    def q(self, theta: Array) -> Array:
        return np.asarray(self._table @ theta)

    def flow(self, values: Array) -> Array:
        return np.asarray(self._flow @ values)

    def width_function(self) -> Scores:
        return TableScores(_widths(self._table, self.inverse))

    def _expected_features(self, probs: Array) -> tuple[Array, Array]:
        expected = np.einsum("sa,sad->sd", probs, self._table)
        return self.start @ expected, self._flow @ expected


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
        self.gram = linalg.block_diag(*blocks) + ridge * np.eye(features.actions * len(blocks[0]))
        self._logged = logged
        self.feature_sum, self.reward_moment = self.flow(np.ones(n)), self.flow(data.rewards[order])
        logged[data.terminals[order]] = 0  # from here on only backups use it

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
        features, size = self._fourier, len(self._fourier.phases)
        blocks = [self.inverse[k : k + size, k : k + size] for k in range(0, len(self.gram), size)]
        return _FourierWidths(features, np.stack(blocks))

    def _expected_features(self, probs: Array) -> tuple[Array, Array]:
        start = (self.start[self.n :, None] * probs[self.n :]).T @ self._at_support[self.n :]
        onward = []
        for rows, total in zip(self._rows, self._onward_totals, strict=True):
            logged, arrivals = self._logged[rows], self._at_support[rows]
            blocks = [logged.T @ (p[:, None] * arrivals) for p in probs[rows, :-1].T]
            onward.append([*blocks, total - sum(blocks)])  # probabilities sum to 1
        return start.ravel(), np.block(onward)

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


def _widths(phi: Array, inverse: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(((phi @ inverse) * phi).sum(axis=-1), 0.0)))
