"""Allowed actions, and familiar states."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...envs.policy import Policy, greedy, scored_probs
from ...envs.spaces import standardisation
from ...envs.storable import Storable
from ...envs.types import Array

_MOST_ROWS = 200_000
_MARGIN = 0.1  # past the log's extremes, as a share of their span
_RIDGE = 1e-3  # since one-hot columns are collinear


def allowed_probs(policy: Policy, observations: Array, masks: Array) -> Array:
    """The policy among the allowed actions. If it favours none of them, its values choose."""
    probs = scored_probs(policy, observations, masks.shape[1]) * masks
    if (is_stuck := probs.sum(axis=1) == 0).any():
        merits = np.zeros(masks[is_stuck].shape)
        for ranking in (policy.probs, policy.q_values):
            with suppress(NotImplementedError):
                merits = ranking(observations[is_stuck])
        probs[is_stuck] = greedy(np.where(masks[is_stuck], merits, -np.inf)) * masks[is_stuck]
    return np.asarray(probs / probs.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Extent(Storable, stored_as="log-extent"):
    """Where a log's vectors lie: each column's range, and an ellipsoid. It keeps no row."""

    low: Array
    high: Array
    mean: Array
    whitening: Array
    radius: float

    @classmethod
    def of(cls, observations: Array) -> Self:
        low, high = (end.astype(float) for end in (observations.min(0), observations.max(0)))
        sample = observations[:: 1 + len(observations) // _MOST_ROWS]
        mean, deviation = standardisation(sample)
        scaled = (sample - mean) / deviation
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        whitening = axes / np.sqrt(variances.clip(min=0) + _RIDGE) / deviation[:, None]
        parts = np.array_split(observations, 1 + len(observations) // _MOST_ROWS)
        radius = max(np.linalg.norm((part - mean) @ whitening, axis=1).max() for part in parts)
        margin = _MARGIN * (high - low) + 1e-6 * np.abs(mean)
        return cls(low - margin, high + margin, mean, whitening, (1 + _MARGIN) * float(radius))

    def excludes(self, observations: Array) -> Array:
        outside = ((observations < self.low) | (observations > self.high)).any(axis=1)
        distances = np.linalg.norm((observations - self.mean) @ self.whitening, axis=1)
        return np.asarray(outside | (distances > self.radius + 1e-3))
