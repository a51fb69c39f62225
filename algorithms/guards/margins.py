"""Keeping an action clear of the vectors at which a log never tried it.

A tree follows a slanted or curved gap in steps, whose corners reach into it. A network is smooth.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

from ...envs.data.dataset import Dataset
from ...envs.spaces import count, standardisation
from ...envs.storable import Storable
from ...envs.types import Array

_MOST_ROWS, _HIDDEN, _RIDGE, _STEPS = 8000, 12, 3.0, 100
#: A gap is looked for where an action is least likely: below this share of its rows, or this many.
_EDGE_SHARE, _EDGE_ROWS = 0.02, 8
#: It has under this share of the rows that its propensities, or else its usual share, would give.
_LOGGED_SHORTFALL, _USUAL_SHORTFALL = 0.5, 0.15
#: Beside a gap, an action gives up this share of its rows.
_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class Margins(Storable, stored_as="support-margins"):
    """A small network's chance of each action, and the least at which it counts as shown."""

    mean: Array
    deviation: Array
    layers: tuple[Array, ...]
    limits: Array

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        """None if no action has a gap."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        rows, width = (
            np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS],
            count(data.action_space),
        )
        states, actions = data.observations[rows], data.actions[rows]
        mean, deviation = standardisation(states)
        network = MLPClassifier(
            (_HIDDEN,), "tanh", solver="lbfgs", alpha=_RIDGE, max_iter=_STEPS, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit((states - mean) / deviation, actions)
        # With two actions it has one logit, which is the second's.
        columns = np.eye(width)[network.classes_[-len(network.intercepts_[1]) :]]
        weights, biases = network.coefs_, network.intercepts_
        layers = weights[0], biases[0], weights[1] @ columns, biases[1] @ columns
        margins = cls(mean, deviation, layers, np.full(width, -np.inf))
        for action, chances in enumerate(margins._log_chances(states).T):
            if _has_gap(data, rows, action, chances):
                margins.limits[action] = np.quantile(chances[actions == action], _MARGIN)
        return margins if np.isfinite(margins.limits).any() else None

    def __call__(self, observations: Array) -> Array:
        """Marks the actions that are clear of their gaps, shape (N, actions)."""
        return np.asarray(self._log_chances(observations) >= self.limits)

    def _log_chances(self, observations: Array) -> Array:
        inner, inner_bias, outer, outer_bias = self.layers
        hidden = np.tanh((observations - self.mean) / self.deviation @ inner + inner_bias)
        return np.asarray(log_softmax(hidden @ outer + outer_bias, axis=1))


def _has_gap(data: Dataset, rows: Array, action: int, chances: Array) -> bool:
    taken = data.actions[rows] == action
    if taken.sum() < 2 * _EDGE_ROWS:
        return False
    is_low = chances <= np.sort(chances[taken])[max(_EDGE_ROWS, int(_EDGE_SHARE * taken.sum()))]
    if data.action_mask:  # where it is barred, the gap's edge is known exactly
        is_low &= data.action_mask.at(data.observations[rows])[:, action]
    if data.propensities is None:
        return bool((taken & is_low).sum() < _USUAL_SHORTFALL * taken.mean() * is_low.sum())
    return bool(
        (1 / data.propensities[rows][taken & is_low]).sum() < _LOGGED_SHORTFALL * is_low.sum()
    )
