"""The count-based model of a finite task, and planning in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from ...envs.data.counts import pair_indices
from ...envs.data.dataset import Dataset
from ...envs.data.masks import bars
from ...envs.policy import greedy
from ...envs.spaces import count
from ...envs.tasks.mdp import averaging_matrix
from ...envs.types import Array
from ..agent import Run
from ..scales import reward_unit
from .linear.function_class import tabular_regression
from .linear.iteration import plain_solution
from .markov_chain import DiscountedChain

_TOLERANCE = 1e-9  # of the reward unit
_MAX_IMPROVEMENTS = 200


@dataclass(frozen=True, eq=False)
class Model:
    """A tabular MDP. Where a row of `moves` sums to under 1, the rest ends the episode."""

    rewards: Array  # (S, A)
    moves: sparse.csr_array  # (S·A, S), row s·A + a
    start: Array  # (S,)
    gamma: float
    tolerance: float
    #: ∞ for each pair (S, A) that is not allowed, and otherwise 0.
    barred: Array | float = 0.0

    def ending(self, pairs: Array, value: Array | float) -> Self:
        """A copy in which the pairs of the (S, A) mask `pairs` end the episode, and pay `value`."""
        moves = sparse.diags_array(1.0 - pairs.ravel()) @ self.moves
        return replace(self, rewards=np.where(pairs, value, self.rewards), moves=moves)

    def evaluate(self, probs: Array) -> tuple[Array, Array]:
        """Q^π, and π's expected discounted visits to each pair. Both are (S, A)."""
        chain = DiscountedChain(averaging_matrix(probs) @ self.moves, self.gamma)
        values = chain.values((probs * self.rewards).sum(axis=1))
        q = self.rewards + self.gamma * (self.moves @ values).reshape(probs.shape)
        return q, chain.visits(self.start).clip(min=0)[:, None] * probs

    def plan(self, improve: Callable[[Array], Array] | None = None) -> tuple[Array, Array]:
        """Policy iteration: π and Q^π. `improve` maps Q to a policy, by default the greedy one."""
        improve = improve or (lambda q: greedy(q, self.tolerance))
        probs = improve(self.rewards - self.barred)
        for _ in range(_MAX_IMPROVEMENTS):
            q, _ = self.evaluate(probs)
            before, probs = probs, improve(q - self.barred)
            if ((probs - before) * q).sum(axis=1).max() <= self.tolerance:
                break
        return probs, q


@dataclass(frozen=True, eq=False)
class TransitionCounts:
    """The distinct transitions of a log, sorted by pair, and how often each was seen."""

    pairs: Array  # s·A + a
    rewards: Array
    arrivals: Array
    live: Array
    counts: Array
    data: Dataset
    gamma: float

    @classmethod
    def of(cls, data: Dataset, gamma: float) -> Self:
        states, actions = count(data.observation_space), count(data.action_space)
        levels, level = np.unique(data.rewards, return_inverse=True)
        ends = np.where(data.terminals, states, data.next_observations)
        sizes = (states * actions, states + 1, len(levels))
        keys = np.ravel_multi_index((pair_indices(data), ends, level), sizes)
        keys, counts = np.unique(keys, return_counts=True)
        pairs, ends, level = np.unravel_index(keys, sizes)
        return cls(pairs, levels[level], ends % states, ends < states, 1.0 * counts, data, gamma)

    @property
    def shape(self) -> tuple[int, int]:
        return count(self.data.observation_space), count(self.data.action_space)

    @property
    def barred(self) -> Array | float:
        return bars(self.data.action_mask, np.arange(self.shape[0]))

    def totals(self, amounts: Array) -> Array:
        """One amount for each transition, summed by pair. Shape (S, A)."""
        return np.bincount(self.pairs, amounts, np.prod(self.shape)).reshape(self.shape)

    def backups(self, values: Array) -> Array:
        """r + γ V(s′) for each transition."""
        return np.asarray(self.rewards + self.gamma * self.live * values[self.arrivals])

    def model(self, chances: Array) -> Model:
        """The model in which each of these transitions has the given chance, from its pair."""
        states, actions = self.shape
        starts = self.data.initial_observations
        entries = (chances * self.live, (self.pairs, self.arrivals))
        return Model(
            rewards=self.totals(chances * self.rewards),
            moves=sparse.csr_array(entries, shape=(states * actions, states)),
            start=np.bincount(starts, minlength=states) / len(starts),
            gamma=self.gamma,
            tolerance=_TOLERANCE * reward_unit(self.data),
            barred=self.barred,
        )

    def maximum_likelihood(self, unseen: float, counts: Array | None = None) -> Model:
        """The model fitted to these or other `counts`. Unseen pairs are worth `unseen`."""
        counts = self.counts if counts is None else counts
        totals = self.totals(counts)
        chances = counts / np.maximum(totals.ravel()[self.pairs], 1)
        return self.model(chances).ending(totals == 0, unseen)


def counted_model(run: Run) -> Model:
    """The likeliest model. An unseen pair gets the mean backup: neither pessimism nor optimism."""
    unseen = plain_solution(tabular_regression(run)).prior
    return TransitionCounts.of(run.data, run.gamma).maximum_likelihood(unseen)


def behavior_of(counts: Array) -> Array:
    """The estimated behaviour policy, which is uniform in a state that was never left."""
    counts = np.where(counts.any(axis=1, keepdims=True), counts, 1.0)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))
