"""Policies over discrete actions, made from functions that score each action."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from ..envs.policy import DiscretePolicy, greedy
from ..envs.spaces import as_batch
from ..envs.types import Array, Space

#: From a batch of observations to a number for each action, shape (N, A).
Scores = Callable[[Array], Array]


class _ScoredPolicy(DiscretePolicy):
    def __init__(self, space: Space, scores: Scores, q: Scores | None) -> None:
        self._space = space
        self._scores = scores
        self._q = q

    def q_values(self, observations: ArrayLike) -> Array:
        if self._q is None:
            return super().q_values(observations)
        return self._q(as_batch(observations, self._space))


class GreedyPolicy(_ScoredPolicy):
    """Takes an action with the best score. Scores within `tolerance` of it count as tied."""

    def __init__(self, space: Space, scores: Scores, q: Scores, tolerance: float = 0.0) -> None:
        super().__init__(space, scores, q)
        self._tolerance = tolerance

    def probs(self, observations: ArrayLike) -> Array:
        return greedy(self._scores(as_batch(observations, self._space)), self._tolerance)


class SoftmaxPolicy(_ScoredPolicy):
    def __init__(self, space: Space, logits: Scores, q: Scores | None, *, sampled: bool) -> None:
        super().__init__(space, logits, q)
        self.sampled = sampled

    def probs(self, observations: ArrayLike) -> Array:
        return np.asarray(softmax(self._scores(as_batch(observations, self._space)), axis=1))
