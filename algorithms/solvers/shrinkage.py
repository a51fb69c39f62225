"""The posterior of Q on numbered states, when the behaviour's preferences are evidence about it.

A state's level has a flat prior. An action's advantage is σ (κ x + √t z), for its log-probability x
under the behaviour, the deviation σ of the state's backups, and a standard normal z. The mean
backups measure Q with noise. The trust κ and the spread t are fitted by marginal likelihood.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from ...envs.tasks.mdp import averaging_matrix
from ...envs.types import Array
from ..scales import reward_unit
from .bellman import solve_low_rank
from .counted_model import TransitionCounts
from .linear.features import scaled_features
from .linear.function_class import RIDGE
from .markov_chain import DiscountedChain
from .softmax_fit import SoftmaxFit

_PSEUDO_COUNT = 0.5  # for each action, in the behaviour's probabilities
_POOLED_ROWS = 5  # the weight of the whole log in a variance, and the most that one pair has
_LEAST_NOISE = 0.01  # of the reward unit
_NOTCHES = np.linspace(-2.5, 5, 10)  # the values of log t that are tried, in its prior's deviations


@dataclass(frozen=True)
class Prior:
    """κ is normal, and t log-normal with this median."""

    trust: float
    trust_deviation: float
    spread: float
    log_spread_deviation: float

    @property
    def spreads(self) -> Array:
        return self.spread * np.exp(self.log_spread_deviation * _NOTCHES)

    def updated(
        self, precisions: Array, preferences: Array, backups: Array, log_determinants: Array
    ) -> tuple[float, float]:
        """κ and t, from the regression of contrasts of `backups` on those of `preferences`.

        Every array has a row for each of `spreads`.
        """
        stiffness = max(self.trust_deviation, 1e-4) ** -2
        xx = (precisions * preferences**2).sum(axis=1) + stiffness
        xy = (precisions * preferences * backups).sum(axis=1) + stiffness * self.trust
        unexplained = (precisions * backups**2).sum(axis=1) - xy**2 / xx
        chances = softmax((log_determinants - unexplained - np.log(xx) - _NOTCHES**2) / 2)
        return max(float(chances @ (xy / xx)), 0.0), float(np.exp(chances @ np.log(self.spreads)))


class Posterior(NamedTuple):
    #: From state values to the mean of Q (S, A). It is affine.
    backup: Callable[[Array], Array]
    #: As `BellmanEquation.evaluate`, for that backup.
    evaluate: Callable[[Array, Array], Array]
    #: Of each advantage (S, A).
    deviation: Array
    trust: float
    spread: float


class Shrinkage(ABC):
    """A log on numbered states, reduced to what the posterior needs."""

    #: The behaviour's probabilities (S, A), smoothed.
    behavior: Array
    #: The log's χ² against uniform actions, beyond chance: 0 if they are random, 1 if fixed.
    narrowness: float

    def __init__(self, transitions: TransitionCounts) -> None:
        self._transitions = transitions
        self.counts = transitions.totals(transitions.counts)
        self.allowed = np.broadcast_to(np.equal(transitions.barred, 0), transitions.shape)
        #: What the log says nothing about is worth this.
        self._floor = transitions.data.value_range(transitions.gamma)[0]
        self._least_variance = (_LEAST_NOISE * reward_unit(transitions.data)) ** 2
        model = transitions.maximum_likelihood(0.0)
        self._rewards, self._moves = model.rewards.ravel(), transitions.gamma * model.moves

    @staticmethod
    def of(transitions: TransitionCounts) -> "Shrinkage":
        return (_Table if transitions.data.features is None else _Features)(transitions)

    @abstractmethod
    def posterior(self, values: Array, prior: Prior) -> Posterior:
        """With the noise, κ and t that the backups of these `values` show."""

    def _mean_backups(self, values: Array) -> tuple[Array, Array]:
        """Each pair's mean backup, and the sum of squares about it."""
        transitions, means = self._transitions, self._rewards + self._moves @ values
        squares = transitions.counts * (transitions.backups(values) - means[transitions.pairs]) ** 2
        return means.reshape(transitions.shape), transitions.totals(squares)


class _Table(Shrinkage):
    """Each state is a problem of its own, given κ and t."""

    def __init__(self, transitions: TransitionCounts) -> None:
        super().__init__(transitions)
        counts, choices = self.counts, self.allowed.sum(axis=1)
        self._visits, self._preferences = counts.sum(axis=1), np.log(counts + _PSEUDO_COUNT)
        self.behavior = softmax(np.where(self.allowed, self._preferences, -1e30), axis=1)
        #: Of each pair's rows in σ, so that the usual action doesn't speak for the rest.
        self._weights = np.minimum(_POOLED_ROWS / counts.clip(min=1), 1)
        repeats = (counts * (counts - 1)).sum(axis=1) / self._visits.clip(min=1)
        chances = (self._visits - 1).clip(min=0) * (choices > 1)
        excess = (choices * repeats - chances) * (choices > 1) / (choices - 1).clip(min=1)
        self.narrowness = max(float(excess.sum() / max(chances.sum(), 1)), 0.0)

    def posterior(self, values: Array, prior: Prior) -> Posterior:
        counts, (means, within) = self.counts, self._mean_backups(values)
        scale, seen = self._deviations(means, within), self._visits > 0
        noise = self._noises(within / scale**2)
        precisions = counts[seen] / (counts[seen] * prior.spreads[:, None, None] + noise[seen])
        totals = precisions.sum(axis=2, keepdims=True)

        def contrasts(table: Array) -> Array:
            centred = table[seen] - (precisions * table[seen]).sum(axis=2, keepdims=True) / totals
            return np.asarray(centred[:, counts[seen] > 0])

        measured = precisions[:, counts[seen] > 0]
        determinants = np.log(measured).sum(axis=1) - np.log(totals).sum(axis=(1, 2))
        trust, spread = prior.updated(
            measured, contrasts(self._preferences), contrasts(means / scale), determinants
        )
        own = counts * spread / (counts * spread + noise)
        shares = own / own.sum(axis=1, keepdims=True).clip(min=1e-300)
        leads = self._preferences - (shares * self._preferences).sum(axis=1, keepdims=True)
        shift = np.where(seen[:, None], (1 - own) * trust * scale * leads, self._floor)
        rest, ones = 1 - own, np.ones((counts.shape[1], 1))

        def backup(values: Array) -> Array:
            means = (self._rewards + self._moves @ values).reshape(own.shape)
            return np.asarray(own * means + rest * ((shares * means) @ ones) + shift)

        def evaluate(probs: Array, rewards: Array) -> Array:
            weights = probs * own + (probs * rest).sum(axis=1, keepdims=True) * shares
            return DiscountedChain(averaging_matrix(weights) @ self._moves, 1.0).values(rewards)

        return Posterior(backup, evaluate, scale * np.sqrt(rest * spread), trust, spread)

    def _deviations(self, means: Array, within: Array) -> Array:
        """σ, as a column."""
        counts = self._weights * self.counts
        visits = counts.sum(axis=1)
        centres = (counts * means).sum(axis=1) / visits.clip(min=1)
        squares = (self._weights * within + counts * (means - centres[:, None]) ** 2).sum(axis=1)
        freedom = (visits - 1).clip(min=0)
        pooled = max(squares.sum() / max(freedom.sum(), 1), self._least_variance)
        variances = (squares + _POOLED_ROWS * pooled) / (freedom + _POOLED_ROWS)
        return np.asarray(np.sqrt(variances)[:, None])

    def _noises(self, within: Array) -> Array:
        """The share of σ² that is noise (S, A). The rest lies between actions.

        Actions that the behaviour shuns are often the risky ones, so they have a share of their
        own. With the usual action's, their luck would be taken for a difference in value.
        """
        freedom, weights = (self.counts - 1).clip(min=0), self._weights
        overall = max(((weights * within).sum() + 1) / ((weights * freedom).sum() + 2), 0.01)
        is_usual = self.counts == self.counts.max(axis=1, keepdims=True)
        usual, other = (
            (within[pairs].sum() + _POOLED_ROWS * overall) / (freedom[pairs].sum() + _POOLED_ROWS)
            for pairs in (is_usual, ~is_usual)
        )
        return np.asarray(np.where(is_usual, usual, max(usual, other)).clip(min=0.01))


class _Features(Shrinkage):
    """Q and x are linear in the features, and σ is that of the regression's residuals.

    In the basis that is used, the data's precision and the prior's are diagonal, and add up to 1.
    """

    def __init__(self, transitions: TransitionCounts) -> None:
        super().__init__(transitions)
        features, counts = scaled_features(transitions.data), self.counts
        assert features is not None
        (states, actions, size), weights = features.shape, counts.reshape(-1, 1)
        phi = features.reshape(-1, size)
        centred = (features - features.mean(axis=1, keepdims=True)).reshape(-1, size)
        # So that the prior weighs as much for each free dimension as it does on a table.
        density = np.linalg.matrix_rank(centred.T @ centred) / (states * max(actions - 1, 1))
        gram = phi.T @ (weights * phi) + RIDGE.finite * np.eye(size)
        self._dimension = size - RIDGE.finite * np.trace(np.linalg.inv(gram))
        known, basis = linalg.eigh(gram, gram + density * centred.T @ centred)
        self._known, self._phi, self._centred = known.clip(1e-12, 1), phi @ basis, centred @ basis
        self._fit = (weights * self._phi).T / self._known[:, None]
        self._fitted_moves = (sparse.csr_array(self._moves.T) @ self._fit.T).T
        smoothed = counts + _PSEUDO_COUNT * density
        logits = SoftmaxFit(smoothed, 0 * counts, 1.0, features).minimum(0 * counts)
        self.behavior = softmax(np.where(self.allowed, logits, -1e30), axis=1)
        self._preferences = np.linalg.lstsq(self._phi, logits.ravel())[0]
        self.narrowness = self._explained_share(features)

    def _explained_share(self, features: Array) -> float:
        """By the score test of uniform actions, which on one-hot features is Pearson's."""
        uniform = self.allowed / self.allowed.sum(axis=1, keepdims=True).clip(min=1)
        centred = features - np.einsum("sa,sad->sd", uniform, features)[:, None]
        centred, visits = centred.reshape(uniform.size, -1), self.counts.sum(axis=1, keepdims=True)
        information = centred.T @ ((visits * uniform).reshape(-1, 1) * centred)
        scores = self.counts.ravel() @ centred
        solution, _, rank, _ = np.linalg.lstsq(information, scores, rcond=1e-10)
        most = float(visits[:, 0] @ (self.allowed.sum(axis=1) - 1))
        return float(np.clip((scores @ solution - rank) / max(most - rank, 1), 0, 1))

    def posterior(self, values: Array, prior: Prior) -> Posterior:
        counts, known, (means, within) = (
            self.counts.ravel(),
            self._known,
            self._mean_backups(values),
        )
        fitted, rows = self._fit @ (heights := means.ravel() - self._floor), counts.sum()
        total = within.sum() + counts @ (heights - counts @ heights / rows) ** 2
        residual = within.sum() + counts @ (heights - self._phi @ fitted) ** 2
        variance = (residual + 2 * total / rows) / (max(rows - self._dimension, 0) + 2)
        scale, contrasts = max(variance, self._least_variance) ** 0.5, known < 1 - 1e-6
        precisions = known * (1 - known) / (1 - known + prior.spreads[:, None] * known)
        precisions = precisions[:, contrasts]
        trust, spread = prior.updated(
            precisions,
            self._preferences[contrasts],
            fitted[contrasts] / scale,
            np.log(precisions).sum(axis=1),
        )
        precision = known + (1 - known) / spread
        own, moves = known / precision, self._fitted_moves
        shift = own * (fitted - moves @ values) + (1 - own) * trust * scale * self._preferences

        def backup(values: Array) -> Array:
            heights = self._phi @ (own * (moves @ values) + shift)
            return np.asarray(self._floor + heights.reshape(self.counts.shape))

        def evaluate(probs: Array, rewards: Array) -> Array:
            means = averaging_matrix(probs) @ self._phi
            return solve_low_rank(means * own, moves, rewards)

        deviation = scale * np.sqrt(self._centred**2 @ (1 / precision))
        return Posterior(backup, evaluate, deviation.reshape(self.counts.shape), trust, spread)
