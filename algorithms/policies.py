"""Policies over discrete actions, made from functions that score each action."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ..envs.policy import DataPolicy, DiscretePolicy, greedy
from ..envs.spaces import as_batch
from ..envs.storable import Storable
from ..envs.types import Array, Space

#: From a batch of observations to a number for each action, shape (N, A). A policy can be saved if
#: these are `Storable` dataclasses.
Scores = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class TableScores(Storable, stored_as="table-scores"):
    """A number for each numbered state and action."""

    table: Array

    def __call__(self, observations: Array) -> Array:
        return np.asarray(self.table[observations])


@dataclass(frozen=True, eq=False)
class Clipped(Storable, stored_as="clipped-scores"):
    """Other scores, held within a range."""

    scores: Scores
    low: float
    high: float

    def __call__(self, observations: Array) -> Array:
        return np.clip(self.scores(observations), self.low, self.high)


@dataclass(frozen=True, eq=False)
class Penalised(Storable, stored_as="penalised-scores"):
    """Other scores, less `weight` times a penalty."""

    scores: Scores
    penalty: Scores
    weight: float

    def __call__(self, observations: Array) -> Array:
        return np.asarray(self.scores(observations) - self.weight * self.penalty(observations))


@dataclass(eq=False)
class _ScoredPolicy(DataPolicy, DiscretePolicy):
    space: Space
    scores: Scores
    q: Scores | None

    def q_values(self, observations: ArrayLike) -> Array:
        if self.q is None:
            return super().q_values(observations)
        return self.q(as_batch(observations, self.space))


@dataclass(eq=False)
class GreedyPolicy(_ScoredPolicy, stored_as="greedy-policy"):
    """Takes an action with the best score. Scores within `tolerance` of it count as tied."""

    tolerance: float = 0.0

    def probs(self, observations: ArrayLike) -> Array:
        return greedy(self.scores(as_batch(observations, self.space)), self.tolerance)


@dataclass(eq=False)
class SoftmaxPolicy(_ScoredPolicy, stored_as="softmax-policy"):
    """Its `scores` are logits."""

    def probs(self, observations: ArrayLike) -> Array:
        return np.asarray(softmax(self.scores(as_batch(observations, self.space)), axis=1))
