"""How many logged rows lie at, or near, each state and action."""

import numpy as np
from gymnasium.spaces import Discrete

from ..envs.data.counts import pair_counts
from ..envs.data.dataset import Dataset
from ..envs.spaces import count, standardisation
from ..envs.streams import stream
from ..envs.types import Array
from .policies import Scores

_MOST_ANCHORS = 4000
_QUERIES_AT_ONCE = 256


def count_function(data: Dataset, seed: int) -> Scores:
    """Counts or, for vectors, Σ exp(−‖s − sᵢ‖²/2h²) over the rows that took each action.

    That is n times a kernel density, on standardised observations, with Scott's bandwidth h.
    """
    if isinstance(data.observation_space, Discrete):
        return pair_counts(data).__getitem__
    rows = stream(seed, "anchors").permutation(len(data))[:_MOST_ANCHORS]
    mean, std = standardisation(data.observations)
    length = std * len(rows) ** (-1 / (len(mean) + 4))
    anchors = (data.observations[rows] - mean) / length
    weights = np.eye(count(data.action_space))[data.actions[rows]] * len(data) / len(rows)
    anchor_norms = 0.5 * (anchors**2).sum(axis=1)

    def near(points: Array) -> Array:
        exponents = points @ anchors.T - anchor_norms - 0.5 * (points**2).sum(axis=1)[:, None]
        return np.asarray(np.exp(np.maximum(exponents, -500)) @ weights)

    def counts(observations: Array) -> Array:
        points = (observations - mean) / length
        firsts = range(0, len(points), _QUERIES_AT_ONCE)
        return np.concatenate([near(points[k : k + _QUERIES_AT_ONCE]) for k in firsts])

    return counts


def supported_scores(values: Array, counts: Array, min_count: float) -> Array:
    """Values where the count is enough. A state with no such action ranks its actions by count."""
    supported = counts >= min_count
    return np.where(
        supported.any(axis=1, keepdims=True), np.where(supported, values, -np.inf), counts
    )
