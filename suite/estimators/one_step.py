"""Doubly robust terms for a log of single decisions (Dudík, Langford and Li 2011).

https://arxiv.org/abs/1103.4601

Each row is judged by a reward model of earlier rows alone, in a random order. With logged
propensities a term's mean is then the policy's value, however poor the model is.
"""

from itertools import pairwise

import numpy as np

from ...algorithms.guards.support import Support
from ...envs.data.dataset import Dataset
from ...envs.data.subsets import subset
from ...envs.policy import Policy
from ...envs.spaces import count
from ...envs.streams import stream
from ...envs.types import Array
from .logger import propensities_vary
from .regions import forest_regions, incidence
from .terms import Series, Terms, choices

_MOST_FITTED_VECTORS, _ROWS_AT_ONCE = 20_000, 100_000
#: In rows: how far a region's mean is drawn to the log's, and an action's lead to its usual one.
_LEVEL_PRIOR, _LEAD_PRIOR = 0.5, 5.0
_CERTAIN = 0.9999


class OneStepEvaluator:
    """`order` holds the rows in a random order. The first `known` may have made the policies."""

    def __init__(
        self, data: Dataset, order: Array, known: int, support: Support, seed: int
    ) -> None:
        self._data, self._seed, rows = data, seed, len(data)
        self._places = support.places(data.observations)
        self._q = np.zeros((rows, count(data.action_space)), dtype=np.float32)
        self._ceilings = np.zeros(rows)
        # The first few rows only fit a model. Each later stretch is judged by all before it.
        start = known or rows // 3
        edges = sorted({max(n, 1) for n in (start // 16, start // 4, start, (start + rows) // 2)})
        if data.observations.ndim > 1:  # past that many rows, a further model would be the same
            edges = edges[: np.searchsorted(edges, _MOST_FITTED_VECTORS) + 1]
        for first, end in pairwise([*edges, rows]):
            self._fit(order[:first], order[first:end])
        unjudged = min(edges[0], rows - 1)
        self._rows = {True: order[unjudged:], False: order[max(known, unjudged) :]}
        self._logged = support.counts
        self._is_new = np.zeros(rows, dtype=bool)
        if known and data.observations.ndim == 1:
            self._is_new = ~np.isin(data.observations, data.observations[order[:known]])

    def behavior(self) -> Array:
        return self._data.rewards

    def terms(self, policy: Policy, *, is_fixed: bool = False) -> Terms:
        """A policy that `is_fixed` owes nothing to the log, so the known rows can judge it too.

        Any other is taken to leave a numbered state that they lack to the behaviour.
        """
        data, rows, (low, high) = self._data, self._rows[is_fixed], self._data.reward_range
        probs = choices(policy, data.observations, data, stream(self._seed, "evaluated actions"))
        propensities, never = self._logger(rows)
        chances = probs[np.arange(len(data)), data.actions].astype(float)
        weights = chances / propensities
        if not is_fixed and self._is_new.any():
            # The saved policy imitates the behaviour there, unless that saw more than the state.
            is_imitated = not propensities_vary(data)
            weights[self._is_new] = chances[self._is_new] = float(is_imitated)
            probs[self._is_new] = np.eye(probs.shape[1])[data.actions[self._is_new]]
            never = never | (self._is_new[:, None] & (not is_imitated))
        reach = float((weights - chances).max()) * (self._ceilings[rows] - low)
        probs, q, weights, rewards = probs[rows], self._q[rows], weights[rows], data.rewards[rows]
        direct, lost = np.einsum("na,na->n", probs, q, dtype=float), probs * never[rows]
        value = direct + weights * (rewards - q[np.arange(len(rows)), data.actions[rows]])
        return Terms(
            direct=direct,
            importance_weighted=weights * rewards,
            value=Series(value, low - reach),
            gain=Series(value - rewards, -np.maximum(reach, high - low)),
            unsupported=float(lost.sum(axis=1).mean()),
            doubt=np.einsum("na,na->n", lost, q - low, dtype=float),
            weight=weights + lost.sum(axis=1),
            row_weights=weights,
        )

    def _logger(self, judged: Array) -> tuple[Array, Array]:
        """Each row's propensity, and the actions that had no chance there, as far as the log shows.

        Fitted ones come from the judged rows alone, so that those fully correct the model.
        """
        data, places, counts = self._data, self._places, self._logged
        if (propensities := data.propensities) is None:
            counts = np.zeros_like(counts)
            np.add.at(counts, (places[judged], data.actions[judged]), 1)
            own = counts[places, data.actions]
            propensities = np.where(own > 0, own / counts.sum(axis=1).clip(min=1)[places], 1.0)
        never = (counts == 0)[places] | (propensities >= _CERTAIN)[:, None]
        never[np.arange(len(data)), data.actions] = False
        return propensities, never

    def _fit(self, fitted: Array, judged: Array) -> None:
        """Model the rewards of the `judged` rows by the means of like `fitted` ones."""
        data, width = self._data, count(self._data.action_space)
        if not len(judged):
            return
        if data.observations.ndim == 1:
            size = count(data.observation_space)

            def locate(rows: Array) -> Array:
                return np.asarray(data.observations[rows, None])
        else:
            fitted = fitted[:_MOST_FITTED_VECTORS]
            regions = forest_regions(subset(data, fitted), _inputs(data, fitted), 0.0, self._seed)
            size = regions.size

            def locate(rows: Array) -> Array:
                return regions.locate(_inputs(data, rows))

        places, mean = locate(fitted), data.rewards[fitted].mean()
        actions, surplus = (
            np.repeat(own[fitted], places.shape[1]) for own in (data.actions, data.rewards - mean)
        )
        places = places.ravel()
        levels = _means(places, surplus, size, _LEVEL_PRIOR)
        usual = _means(actions, surplus - levels[places], width, _LEAD_PRIOR)
        errors = surplus - levels[places] - usual[actions]
        leads = _means(places * width + actions, errors, size * width, _LEAD_PRIOR).reshape(
            size, width
        )
        table = (mean + levels[:, None] + usual + leads).clip(*data.reward_range)
        self._ceilings[judged] = table.max()
        for rows in np.array_split(judged, 1 + len(judged) // _ROWS_AT_ONCE):
            self._q[rows] = incidence(locate(rows), size) @ table


def _inputs(data: Dataset, rows: Array) -> Array:
    """The states, and a step that is always 0."""
    return np.pad(data.observations[rows], ((0, 0), (0, 1)))


def _means(groups: Array, values: Array, size: int, prior: float) -> Array:
    return np.asarray(
        np.bincount(groups, values, size) / (np.bincount(groups, minlength=size) + prior)
    )
