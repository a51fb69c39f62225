"""How many logged rows lie at, or near, each state and action."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete
from scipy.spatial.distance import cdist

from ...envs.data.counts import pair_counts
from ...envs.data.dataset import Dataset
from ...envs.spaces import count, standardisation
from ...envs.storable import Storable
from ...envs.streams import stream
from ...envs.types import Array
from ..policies import Scores, TableScores

_MOST_ANCHORS = 4000
_QUERIES_AT_ONCE = 256
_FEWEST_IN_A_GROUP, _FITTING_STEPS = 5, 30


@dataclass(frozen=True, eq=False)
class _KernelCounts(Storable, stored_as="kernel-counts"):
    mean: Array
    length: Array
    #: States, less `mean` and over `length`, and how many rows each adds to each action.
    anchors: Array
    weights: Array

    def __call__(self, observations: Array) -> Array:
        points = (observations - self.mean) / self.length
        anchor_norms = 0.5 * (self.anchors**2).sum(axis=1)

        def near(some: Array) -> Array:
            exponents = some @ self.anchors.T - anchor_norms - 0.5 * (some**2).sum(axis=1)[:, None]
            return np.asarray(np.exp(np.maximum(exponents, -500)) @ self.weights)

        firsts = range(0, len(points), _QUERIES_AT_ONCE)
        return np.concatenate([near(points[k : k + _QUERIES_AT_ONCE]) for k in firsts])


def count_function(data: Dataset, seed: int) -> Scores:
    """Counts or, for vectors, Σ exp(−‖s − sᵢ‖²/2h²) over the rows that took each action.

    That is n times a kernel density, on standardised observations, with Scott's bandwidth h.
    """
    if isinstance(data.observation_space, Discrete):
        return TableScores(pair_counts(data))
    rows = stream(seed, "anchors").permutation(len(data))[:_MOST_ANCHORS]
    mean, std = standardisation(data.observations)
    length = std * len(rows) ** (-1 / (len(mean) + 4))
    anchors = (data.observations[rows] - mean) / length
    weights = np.eye(count(data.action_space))[data.actions[rows]] * len(data) / len(rows)
    return _KernelCounts(mean, length, anchors, weights)


def without_rows(counts: Scores) -> Scores:
    """About the same counts, from the means of small groups, so that a policy holds no logged row.

    Each kernel widens by the groups' own spread, and its height is fitted to the counts at the
    logged states. An action with too few rows for a group has none.
    """
    if not isinstance(counts, _KernelCounts):
        return counts
    anchors = counts.anchors
    groups = [g for own in counts.weights.T for g in _groups(anchors, np.flatnonzero(own))]
    means = np.reshape([anchors[g].mean(axis=0) for g in groups], (-1, anchors.shape[1]))
    weights = np.reshape(
        [counts.weights[g].sum(axis=0) for g in groups], (-1, counts.weights.shape[1])
    )
    spread = sum((anchors[g].var(axis=0) for g in groups), np.zeros(anchors.shape[1]))
    widening = np.sqrt(1 + spread / max(len(groups), 1))
    means, exact = means / widening, counts(anchors * counts.length + counts.mean)
    nearness = np.exp(-0.5 * cdist(anchors / widening, means, "sqeuclidean").clip(max=1000))
    care = 1 / (1 + exact)  # since it is small counts that decide what is rare
    for _ in range(_FITTING_STEPS):  # of Richardson and Lucy's, which keep the heights positive
        ratios = exact / (nearness @ weights + 1e-12)
        weights = weights * (nearness.T @ (care * ratios)) / (nearness.T @ care + 1e-12)
    return _KernelCounts(counts.mean, counts.length * widening, means, weights)


def _groups(points: Array, rows: Array) -> Iterator[Array]:
    """These rows, halved along their widest column for as long as the halves make groups."""
    if len(rows) >= 2 * _FEWEST_IN_A_GROUP:
        order = np.argsort(points[rows, points[rows].var(axis=0).argmax()], kind="stable")
        for half in np.array_split(rows[order], 2):
            yield from _groups(points, half)
    elif len(rows) >= _FEWEST_IN_A_GROUP:
        yield rows


def supported_scores(values: Array, counts: Array, min_count: float) -> Array:
    """Values where the count is enough. A state with no such action ranks its actions by count."""
    supported = counts >= min_count
    return np.where(
        supported.any(axis=1, keepdims=True), np.where(supported, values, -np.inf), counts
    )
