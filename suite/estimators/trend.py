"""A policy's values as linear functions, one for each step and action of short episodes.

An average over like rows flattens a steady slope, such as a small cost for each earlier discount.
These take the slopes out first, and leave the rest to the averages.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...envs.data.dataset import Dataset
from ...envs.spaces import count, standardisation
from ...envs.types import Array

_ROWS_FOR_EACH_INPUT = 3
_RIDGES = np.logspace(-1, 5, 7)


@dataclass(frozen=True)
class Trend:
    mean: Array
    deviation: Array
    #: The range of the fitted states, outside which a slope is not followed.
    limits: tuple[Array, Array]
    #: Shape (steps + 1, width + 1, actions), with the constant last. Past the last step it is 0.
    weights: Array

    @classmethod
    def fitted(cls, data: Dataset, step: Array, onward: Array, gamma: float) -> Self:
        """From the last step back. `onward` holds the policy's probabilities at each s′."""
        from sklearn.linear_model import RidgeCV

        states, width = data.observations, data.observations.shape[1]
        weights = np.zeros((step.max() + 2, width + 1, count(data.action_space)))
        trend = cls(*standardisation(states), (states.min(axis=0), states.max(axis=0)), weights)
        for now in reversed(range(step.max() + 1)):
            rows = np.flatnonzero(step == now)
            later = (
                trend.q_values(data.next_observations[rows], step[rows] + 1) * onward[rows]
            ).sum(axis=1)
            backups = data.rewards[rows] + gamma * ~data.terminals[rows] * later
            inputs = trend._inputs(states[rows])
            # All actions share one slope, and each adds its own if it has the rows for that.
            groups = [(slice(None), np.ones(len(rows), dtype=bool))]
            groups += [(slice(a, a + 1), data.actions[rows] == a) for a in range(weights.shape[2])]
            for actions, members in groups:
                if members.sum() > _ROWS_FOR_EACH_INPUT * width:
                    fit = RidgeCV(_RIDGES).fit(inputs[members], backups[members])
                    weights[now, :, actions] += np.append(fit.coef_, fit.intercept_)[:, None]
                    backups[members] -= fit.predict(inputs[members])
        return trend

    def q_values(self, states: Array, step: Array) -> Array:
        values, step = (
            np.zeros((len(states), self.weights.shape[2])),
            step.clip(max=len(self.weights) - 1),
        )
        for now in np.unique(step):
            values[step == now] = (
                self._inputs(states[step == now]) @ self.weights[now, :-1] + self.weights[now, -1]
            )
        return values

    def _inputs(self, states: Array) -> Array:
        return np.asarray((states.clip(*self.limits) - self.mean) / self.deviation)
