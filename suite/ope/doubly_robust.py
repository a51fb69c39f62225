"""Direct, importance-weighted and doubly robust estimates, from a cross-fitted value model.

A row's weight is the ratio of the policy's visits to the log's at its state, times that of their
probabilities for its action (Kallus and Uehara 2020, https://arxiv.org/abs/1908.08526). A product
of ratios along the episode would leave almost no effective rows after a few steps.

The visits come from the same model as the values, so both miss any delayed effect that it blurs.
Where episodes are short, `_Fold.judge` therefore corrects them by the logged returns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.data.episodes import steps
from ...envs.data.subsets import joined, subset
from ...envs.policy import Policy, draw, scored_actions, scored_probs
from ...envs.spaces import kind_of
from ...envs.streams import stream
from ...envs.types import Array
from .averager import Averager, Points, Solution
from .horizon import all_end_soon, time_limit, typical_value
from .regions import forest_regions, numbered_regions, returns_to_go

_FOLDS, _ROWS_AT_ONCE = 2, 10_000
_LEAST_PROPENSITY = 0.01  # of a fitted behaviour, as a share of the uniform one's


class Choices(NamedTuple):
    """What a policy does at each s, s′ and start: probabilities, or continuous actions."""

    here: Array
    onward: Array
    first: Array


@dataclass(frozen=True)
class Terms:
    """Each held-out episode's own term in the estimates, which are their means."""

    direct: Array
    importance_weighted: Array
    doubly_robust: Array
    #: The sum of the model's weights for its rows. The mean of these should be `length`.
    weight: Array
    #: The number of equally weighted rows that would be as precise.
    effective_rows: float
    #: The discounted chance of coming to an action that the log doesn't show there.
    unsupported: float
    #: The policy's discounted length of episode, in the model.
    length: float


class WeightedEvaluator:
    """Values policies on `held_out` episodes, which must have had no part in making them.

    Each half of those is judged by a model of the other half, and of any episodes in `known`.
    """

    def __init__(self, held_out: Dataset, known: Dataset | None, gamma: float, seed: int) -> None:
        self._gamma, self._seed, rng = gamma, seed, stream(seed, "folds")
        parts = [_paired_with_starts(part, rng) for part in (held_out, known) if part is not None]
        self._data = data = joined(parts)
        self._limit = time_limit(data)
        self._is_finite = kind_of(data.observation_space, data.action_space) == "finite"
        # A table blurs nothing, and continuous actions have no ratios to correct by.
        self._uses_returns = self.is_discrete and not self._is_finite and all_end_soon(held_out)
        #: What an action is taken to be worth where the log doesn't show it.
        self.prior = typical_value(data, gamma)
        folds = np.full(data.episodes, -1)
        folds[: parts[0].episodes] = rng.permutation(parts[0].episodes) % _FOLDS
        self._folds = [
            _Fold(self, folds == k) for k in range(_FOLDS) if 0 < (folds == k).sum() < len(folds)
        ]
        if not self._folds:  # a lone episode judges itself
            self._folds = [_Fold(self, folds == 0, fitted_on=folds == 0)]
        self._order = np.argsort(np.concatenate([fold.episodes for fold in self._folds]))

    def terms(self, policy: Policy) -> Terms:
        data, rng = self._data, stream(self._seed, "evaluated actions")

        def choices(states: Array) -> Array:
            parts = np.array_split(states, 1 + len(states) // _ROWS_AT_ONCE)
            if isinstance(space := data.action_space, Discrete):
                probs = (scored_probs(policy, part, int(space.n)) for part in parts)
                return np.concatenate([part.astype(np.float32) for part in probs])
            return np.concatenate([scored_actions(policy, part, rng) for part in parts])

        here, onward = choices(data.observations), choices(data.next_observations)
        return self._terms(Choices(here, onward, choices(data.initial_observations)))

    def behavior_values(self) -> Array:
        """The model's value for the log's own actions, in each held-out episode."""
        first = self._logged_choices().first
        values = [fold.start_values(first, fold.logged_solution) for fold in self._folds]
        return np.asarray(np.hstack(values)[self._order])

    def _logged_choices(self) -> Choices:
        data, taken = self._data, self._data.actions
        if isinstance(data.action_space, Discrete):
            taken = np.eye(int(data.action_space.n), dtype=np.float32)[taken]
        goes_on = np.append(np.diff(data.episode_ids) == 0, False)
        onward = taken[np.arange(len(data)) + goes_on]
        return Choices(taken, onward, taken[steps(data.episode_ids) == 0])

    def support(self, states: Array, step: Array, choices: Array) -> Array:
        """How many logged rows, in a mean region, took the action that these choices take."""
        fold = self._folds[0]
        counts = fold.model.counts(fold.regions.locate(self.inputs(states, step, choices)))
        return np.asarray((counts * choices).sum(axis=1) if self.is_discrete else counts[:, 0])

    @property
    def is_discrete(self) -> bool:
        return isinstance(self._data.action_space, Discrete)

    def inputs(self, states: Array, step: Array, actions: Array) -> Array:
        """A state, any continuous action, and the step if a time limit ends episodes."""
        clock = step.clip(max=self._limit - 1) if self._limit else 0 * step
        parts = [states, *([] if self.is_discrete else [actions]), clock]
        return np.column_stack([part.astype(np.float32) for part in parts])

    def _terms(self, choices: Choices) -> Terms:
        found = [fold.judge(choices) for fold in self._folds]
        *by_episode, weights, lost, lengths = (np.hstack(own) for own in zip(*found, strict=True))
        effective = float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
        direct, weighted, robust, weight = (own[self._order] for own in by_episode)
        return Terms(
            direct, weighted, robust, weight, effective, float(lost.mean()), float(lengths.mean())
        )


class _Fold:
    """Some held-out episodes, and a model that has not seen them."""

    def __init__(
        self, evaluator: WeightedEvaluator, judged: Array, fitted_on: Array | None = None
    ) -> None:
        self._evaluator, data = evaluator, evaluator._data
        self._step = steps(data.episode_ids)
        self._episodes = judged, ~judged if fitted_on is None else fitted_on
        self.episodes = np.flatnonzero(judged)
        self._rows = [np.flatnonzero(own[data.episode_ids]) for own in self._episodes]
        rows, gamma = self._rows[1], evaluator._gamma
        fitted = subset(data, rows)
        inputs = evaluator.inputs(fitted.observations, self._step[rows], fitted.actions)
        if evaluator._is_finite:
            assert isinstance(data.observation_space, Discrete)
            self.regions = numbered_regions(int(data.observation_space.n), evaluator._limit or 1)
        else:
            self.regions = forest_regions(fitted, inputs, gamma, evaluator._seed)
        logged = Points(self.regions.locate(inputs), self._numbers(fitted.actions))
        self.model = Averager(fitted, self.regions, logged, gamma, evaluator.prior)
        self._located: dict[tuple[str, int], Array] = {}

    def judge(self, choices: Choices) -> tuple[Array, ...]:
        """The fields of `Terms` that each episode has, each row's weight, and the last two."""
        data, rows, solution = self._evaluator._data, self._rows[0], self._solve(choices)
        regions = self._at("logged", 0, data.actions)[0]
        taken = np.arange(len(rows)), self._numbers(data.actions[rows])
        action_ratios = np.ones(len(rows))
        if self._evaluator.is_discrete:
            action_ratios = choices.here[rows][taken] / self._propensities(regions, taken)
        weights = modelled = self.model.ratios(regions, solution) * action_ratios
        delayed = np.zeros(len(rows))
        if self._evaluator._uses_returns:
            # The step into each state is followed as it was logged, and not as the model has it.
            state_weights = self._arriving(modelled)
            weights = state_weights * action_ratios
            # Right weights would pass on to each state just what it has. Any imbalance is
            # priced at the model's error there, which the logged return shows.
            delayed = (self._arriving(weights) - state_weights) * self._return_errors
        onward = self._values(*self._at("next", 0, choices.onward), solution)
        backups = data.rewards[rows] + self._evaluator._gamma * ~data.terminals[rows] * onward
        errors = backups - self.model.q_values(regions, solution)[taken]
        direct = self.start_values(choices.first, solution)
        episodes = np.unique(data.episode_ids[rows], return_inverse=True)[1]
        weighted, correction, total = (
            np.bincount(episodes, amounts)
            for amounts in (weights * data.rewards[rows], weights * errors + delayed, modelled)
        )
        overall = np.array([[solution.unsupported], [solution.length]])
        return direct, weighted, direct + correction, total, weights, *overall

    def start_values(self, first: Array, solution: Solution) -> Array:
        return self._values(*self._at("start", 0, first), solution)

    @cached_property
    def logged_solution(self) -> Solution:
        return self._solve(self._evaluator._logged_choices())

    def _solve(self, choices: Choices) -> Solution:
        rng = stream(self._evaluator._seed, "model actions")
        is_discrete = self._evaluator.is_discrete

        def drawn(place: str, own: Array) -> Points:
            regions, own = self._at(place, 1, own)
            return Points(regions, draw(own, rng) if is_discrete else self._numbers(own))

        return self.model.solve(drawn("start", choices.first), drawn("next", choices.onward))

    def _arriving(self, weights: Array) -> Array:
        """For each judged row: the row before's weight, discounted, or 1 at a start."""
        is_start = self._step[self._rows[0]] == 0
        return np.where(is_start, 1.0, self._evaluator._gamma * np.roll(weights, 1))

    @cached_property
    def _return_errors(self) -> Array:
        """What each judged row's episode went on to earn, less the model's value for that."""
        data, rows = self._evaluator._data, self._rows[0]
        regions, actions = self._at("logged", 0, data.actions)
        modelled = self.model.q_values(regions, self.logged_solution)[np.arange(len(rows)), actions]
        return np.asarray(returns_to_go(data, self._evaluator._gamma)[rows] - modelled)

    def _at(self, place: str, part: int, choices: Array) -> tuple[Array, Array]:
        """The regions of the judged (0) or the fitted (1) part's states, and its choices there."""
        data, evaluator = self._evaluator._data, self._evaluator
        rows = np.flatnonzero(self._episodes[part]) if place == "start" else self._rows[part]
        if (place, part) in self._located:
            return self._located[place, part], choices[rows]
        if place == "start":
            states, step = data.initial_observations[rows], 0 * rows
        else:
            states = (data.next_observations if place == "next" else data.observations)[rows]
            step = self._step[rows] + (place == "next")
        regions = self.regions.locate(evaluator.inputs(states, step, choices[rows]))
        if evaluator.is_discrete:  # then every policy has the same regions
            self._located[place, part] = regions
        return regions, choices[rows]

    def _values(self, regions: Array, choices: Array, solution: Solution) -> Array:
        q = self.model.q_values(regions, solution)
        return np.asarray((q * choices).sum(axis=1) if self._evaluator.is_discrete else q[:, 0])

    def _numbers(self, actions: Array) -> Array:
        return actions if self._evaluator.is_discrete else np.zeros(len(actions), dtype=np.int64)

    def _propensities(self, regions: Array, taken: tuple[Array, Array]) -> Array:
        """The logged ones or, failing that, each action's share of the similar rows."""
        if (logged := self._evaluator._data.propensities) is not None:
            return np.asarray(logged[self._rows[0]])
        counts = self.model.counts(regions) + _LEAST_PROPENSITY
        shares = counts[taken] / counts.sum(axis=1)
        return np.asarray(shares.clip(min=_LEAST_PROPENSITY / counts.shape[1]))


def _paired_with_starts(data: Dataset, rng: np.random.Generator) -> Dataset:
    """With one start state for each episode, and no episode that has no row."""
    if len(starts := data.initial_observations) != data.episodes:
        data = replace(data, initial_observations=rng.choice(starts, data.episodes))
    return subset(data, np.arange(len(data)))
