"""Doubly robust terms for episodes of several steps, from a cross-fitted value model.

A row's weight is the ratio of the policy's visits to the log's at its state, times that of their
probabilities for its action (Kallus and Uehara 2020, https://arxiv.org/abs/1908.08526). A product
of ratios along the episode would leave almost no effective rows after a few steps. It is used only
where the logger went by more than the state, so that no model of the visits can be right.

The visits come from the same model as the values, so both miss any delayed effect that it blurs.
Where episodes are short, `_Fold.judge` therefore also measures that, by the logged returns.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete

from ...algorithms.guards.support import Support
from ...envs.data.dataset import Dataset
from ...envs.data.episodes import steps
from ...envs.data.subsets import subset
from ...envs.policy import Policy, TablePolicy, draw
from ...envs.spaces import count, kind_of
from ...envs.streams import stream
from ...envs.types import Array
from .averager import LEAST_COUNT, Averager, Points, Solution
from .horizon import all_end, all_end_soon, last_rows, time_limit, typical_value, value_limits
from .logger import actions_drift, propensities_vary
from .regions import forest_regions, numbered_regions
from .returns import logged_returns, returns_are_whole, returns_to_go
from .terms import Series, Terms, choices
from .trend import Trend

_FOLDS, _MOST_FITTED_VECTORS = 2, 150_000
#: In a table a pair may only ever have led back to itself. With less ridge it would hold a policy,
#: and its weight, for hundreds of steps.
_RIDGE, _LOOP_RIDGE = 0.01, 0.3
_LEAST_PROPENSITY = 0.01  # of a fitted behaviour, as a share of the uniform one's


class _Choices(NamedTuple):
    """What a policy does at each s, s′ and start: probabilities, or continuous actions."""

    here: Array
    onward: Array
    first: Array


class _Values(NamedTuple):
    """A policy's values in one fold: those of any trend, plus the averages of what that leaves."""

    averages: Solution
    trend: Trend | None


class _Judged(NamedTuple):
    """The first three have an entry for each row of the log, and the rest one for each episode."""

    weights: Array
    errors: Array
    delayed: Array
    direct: Array
    unsupported: Array
    length: Array


class SequentialEvaluator:
    """`order` holds the episodes in a random order. The first `known` may have made the policies.

    Each half of the rest is judged by a model of the other half and, on vectors, of the known ones.
    """

    def __init__(
        self,
        data: Dataset,
        order: Array,
        known: int,
        support: Support | None,
        gamma: float,
        seed: int,
    ) -> None:
        if len(starts := data.initial_observations) != data.episodes:
            data = replace(
                data, initial_observations=stream(seed, "starts").choice(starts, data.episodes)
            )
        self.data, self.gamma, self.seed, self._support = data, gamma, seed, support
        self.step, self.limit = steps(data.episode_ids), time_limit(data)
        self.is_discrete = isinstance(data.action_space, Discrete)
        self.is_finite = kind_of(data.observation_space, data.action_space) == "finite"
        #: Whether a weight is the product of all its episode's ratios so far.
        self.multiplies = (
            data.propensities is not None
            and support is not None
            and (propensities_vary(data) or actions_drift(data, support))
        )
        # A table blurs nothing, and continuous actions have no ratios to correct by.
        self.has_trend = self.is_discrete and not self.is_finite and all_end_soon(data)
        self.uses_returns = self.has_trend and not self.multiplies
        #: What an action is taken to be worth where the log doesn't show it.
        self.prior = typical_value(data, gamma)
        self._episodes = order[known:]
        halves = [self._episodes[k::_FOLDS] for k in range(min(_FOLDS, len(self._episodes)))]
        # A policy picks the pairs that were lucky in the known episodes, and weights from counts
        # can't undo that. So a table is fitted without them. A lone episode judges itself.
        pool = self._episodes if self.is_finite else order
        self._folds = [
            _Fold(self, own, pool[~np.isin(pool, own) | (len(pool) == 1)]) for own in halves
        ]
        self._rows = np.flatnonzero(np.isin(data.episode_ids, self._episodes))

    def behavior(self) -> Array:
        """What every episode earned or, if they are cut short, the judged ones' estimates."""
        is_logged = not self._is_counted and returns_are_whole(self.data, self.gamma)
        return logged_returns(self.data, self.gamma) if is_logged else self._behavior[0]

    def modelled_behavior(self) -> Array:
        """The model's value for the log's own actions, less what each judged episode earned."""
        return np.asarray(
            self._logged_values - logged_returns(self.data, self.gamma)[self._episodes]
        )

    def terms(self, policy: Policy, *, is_fixed: bool = False) -> Terms:
        """The known episodes never judge, even a policy that `is_fixed`."""
        data, judged, rows = self.data, self._judge(policy), self._rows
        value = self._value(judged)
        behavior, behavior_weights = self._behavior
        unsupported = float(judged.unsupported[self._episodes].mean())
        weight = self._sums(judged.weights) / judged.length[self._episodes].clip(min=1e-9)
        if self.multiplies:
            weight = self._sums(judged.weights * last_rows(data) / self._discounts.clip(min=1e-300))
        return Terms(
            direct=judged.direct[self._episodes],
            importance_weighted=self._sums(judged.weights * data.rewards),
            value=self._series(value, judged.weights),
            gain=self._series(value - behavior, judged.weights - behavior_weights),
            delayed=self._sums(judged.delayed) if self.uses_returns else 0.0,
            unsupported=unsupported,
            doubt=unsupported * max(self.prior - value_limits(data, self.gamma)[0], 0.0),
            weight=weight,
            row_weights=judged.weights[rows],
        )

    def inputs(self, states: Array, step: Array, actions: Array) -> Array:
        """A state, any continuous action, and the step if a time limit ends episodes."""
        clock = step.clip(max=self.limit - 1) if self.limit else 0 * step
        parts = [states, *([] if self.is_discrete else [actions]), clock]
        return np.column_stack([np.asarray(part, dtype=np.float32) for part in parts])

    @cached_property
    def logged_choices(self) -> _Choices:
        data, taken = self.data, self.data.actions
        if isinstance(data.action_space, Discrete):
            taken = np.eye(int(data.action_space.n), dtype=np.float32)[taken]
        onward = taken[np.arange(len(data)) + ~last_rows(data)]
        return _Choices(taken, onward, taken[self.step == 0])

    @property
    def _is_counted(self) -> bool:
        """Whether the behaviour is valued as a table, which uses rows late in an episode too."""
        return self.is_finite and not self.multiplies and not all_end(self.data)

    @cached_property
    def _discounts(self) -> Array:
        return np.asarray(self.gamma ** self.step.astype(float))

    @cached_property
    def _behavior(self) -> tuple[Array, Array]:
        """Its term for each judged episode, and the weight of each row's reward in those."""
        if self._is_counted:
            assert self._support is not None
            judged = self._judge(TablePolicy(self._support.shares))
            return self._value(judged), judged.weights
        if returns_are_whole(self.data, self.gamma):
            return logged_returns(self.data, self.gamma)[self._episodes], self._discounts
        return self._logged_values, self._discounts

    @cached_property
    def _logged_values(self) -> Array:
        values = np.zeros(self.data.episodes)
        for fold in self._folds:
            values[fold.episodes] = fold.start_values(
                self.logged_choices.first, fold.logged_solution
            )
        return np.asarray(values[self._episodes])

    def _judge(self, policy: Policy) -> _Judged:
        data, rng = self.data, stream(self.seed, "evaluated actions")
        here = choices(policy, data.observations, data, rng)
        onward = here[np.arange(len(data)) + ~last_rows(data)]
        if len(rows := self._unfollowed):
            onward[rows] = choices(policy, data.next_observations[rows], data, rng)
        own = _Choices(here, onward, choices(policy, data.initial_observations, data, rng))
        judged = _Judged(*np.zeros((3, len(data))), *np.zeros((3, data.episodes)))
        for fold in self._folds:
            fold.judge(own, judged)
        return judged

    @cached_property
    def _unfollowed(self) -> Array:
        """The rows whose s′ has value, but is not the following row's state."""
        data = self.data
        differs = data.next_observations != np.roll(data.observations, -1, axis=0)
        differs = differs.reshape(len(data), -1).any(axis=1)
        return np.flatnonzero((differs | last_rows(data)) & ~data.terminals)

    def _value(self, judged: _Judged) -> Array:
        return np.asarray(
            judged.direct[self._episodes] + self._sums(judged.weights * judged.errors)
        )

    def _sums(self, amounts: Array) -> Array:
        return np.bincount(self.data.episode_ids, amounts)[self._episodes]

    def _series(self, terms: Array, weights: Array) -> Series:
        """The worst term is a logged episode's, with one reward moved to an end of the range."""
        data, rows, (low, high) = self.data, self._rows, self.data.reward_range
        by_episode = np.zeros(data.episodes)
        by_episode[self._episodes] = terms
        changes = weights[rows] * (np.where(weights[rows] > 0, low, high) - data.rewards[rows])
        return Series(terms, float((by_episode[data.episode_ids[rows]] + changes).min()))


class _Fold:
    """Some episodes, and a model that is fitted to others."""

    def __init__(self, evaluator: SequentialEvaluator, judged: Array, fitted_on: Array) -> None:
        self._evaluator, data, gamma = evaluator, evaluator.data, evaluator.gamma
        if not evaluator.is_finite:
            lengths = np.bincount(data.episode_ids)[fitted_on]
            fitted_on = fitted_on[lengths.cumsum() - lengths < _MOST_FITTED_VECTORS]
        self._episodes = np.sort(judged), np.sort(fitted_on)
        self.episodes = self._episodes[0]
        self._rows = [np.flatnonzero(np.isin(data.episode_ids, own)) for own in self._episodes]
        self._fitted = fitted = subset(data, self._rows[1])
        inputs = evaluator.inputs(
            fitted.observations, evaluator.step[self._rows[1]], fitted.actions
        )
        if evaluator.is_finite:
            self.regions = numbered_regions(count(data.observation_space), evaluator.limit or 1)
        else:
            self.regions = forest_regions(fitted, inputs, gamma, evaluator.seed)
        logged = Points(self.regions.locate(inputs), self._numbers(fitted.actions))
        ridge = _LOOP_RIDGE if evaluator.is_finite and not evaluator.limit else _RIDGE
        self.model = Averager(fitted, self.regions, logged, gamma, ridge)
        self._located: dict[tuple[str, int], Array] = {}

    def judge(self, choices: _Choices, judged: _Judged) -> None:
        """Fill in the entries of this fold's rows and episodes."""
        evaluator, rows, solution = self._evaluator, self._rows[0], self._solve(choices)
        data = evaluator.data
        regions = self._at("logged", 0, data.actions)[0]
        taken = np.arange(len(rows)), self._numbers(data.actions[rows])
        ratios = np.ones(len(rows))
        if evaluator.is_discrete:
            ratios = choices.here[rows][taken] * self._inverse_propensities
        if evaluator.multiplies:
            weights = pd.Series(ratios).groupby(data.episode_ids[rows]).cumprod().to_numpy()
            weights = weights.clip(max=1e100) * evaluator.gamma ** evaluator.step[rows]
        else:
            weights = self.model.ratios(regions, solution.averages) * ratios
        onward = self._values("next", choices.onward, solution)
        backups = data.rewards[rows] + evaluator.gamma * ~data.terminals[rows] * onward
        errors = backups - self._q_values("logged", data.actions, solution)[taken]
        judged.weights[rows], judged.errors[rows] = weights, errors
        if evaluator.uses_returns:
            # The step into each state is followed as it was logged, and not as the model has it.
            state_weights = self._arriving(weights)
            followed = state_weights * ratios
            # Right weights would pass on to each state just what it has. Any imbalance is
            # priced at the model's error there, which the logged return shows.
            imbalance = self._arriving(followed) - state_weights
            judged.delayed[rows] = (followed - weights) * errors + imbalance * self._return_errors
        judged.direct[self.episodes] = self.start_values(choices.first, solution)
        judged.unsupported[self.episodes] = solution.averages.unsupported
        judged.length[self.episodes] = solution.averages.length

    def start_values(self, first: Array, solution: _Values) -> Array:
        return self._values("start", first, solution)

    @cached_property
    def logged_solution(self) -> _Values:
        return self._solve(self._evaluator.logged_choices)

    def _solve(self, choices: _Choices) -> _Values:
        evaluator, fitted = self._evaluator, self._fitted
        rng = stream(evaluator.seed, "model actions")

        def drawn(place: str, own: Array) -> Points:
            regions, own = self._at(place, 1, own)
            return Points(regions, draw(own, rng) if evaluator.is_discrete else self._numbers(own))

        points = drawn("start", choices.first), drawn("next", choices.onward)
        if not evaluator.has_trend:
            return _Values(self.model.solve(*points, fitted.rewards, evaluator.prior), None)
        step, onward = evaluator.step[self._rows[1]], choices.onward[self._rows[1]]
        trend = Trend.fitted(fitted, step, onward, evaluator.gamma)
        later = (trend.q_values(fitted.next_observations, step + 1) * onward).sum(axis=1)
        here = trend.q_values(fitted.observations, step)[np.arange(len(step)), fitted.actions]
        left = fitted.rewards + evaluator.gamma * ~fitted.terminals * later - here
        return _Values(self.model.solve(*points, left, 0.0), trend)

    def _arriving(self, weights: Array) -> Array:
        """For each judged row: the row before's weight, discounted, or 1 at a start."""
        is_start = self._evaluator.step[self._rows[0]] == 0
        return np.where(is_start, 1.0, self._evaluator.gamma * np.roll(weights, 1))

    @cached_property
    def _return_errors(self) -> Array:
        """What each judged row's episode went on to earn, less the model's value for that."""
        data, rows = self._evaluator.data, self._rows[0]
        q = self._q_values("logged", data.actions, self.logged_solution)
        modelled = q[np.arange(len(rows)), data.actions[rows]]
        return np.asarray(returns_to_go(data, self._evaluator.gamma)[rows] - modelled)

    @cached_property
    def _inverse_propensities(self) -> Array:
        """Of the logged ones or, failing that, of each action's share of the similar rows."""
        data, rows = self._evaluator.data, self._rows[0]
        if data.propensities is not None:
            return np.asarray(1 / data.propensities[rows])
        regions, actions = self._at("logged", 0, data.actions)
        counts = self.model.counts(regions)
        own, least = counts[np.arange(len(rows)), actions], _LEAST_PROPENSITY / counts.shape[1]
        shares = own / counts.sum(axis=1).clip(min=LEAST_COUNT)
        return np.asarray((own >= LEAST_COUNT) / shares.clip(min=least))

    def _states(self, place: str, part: int) -> tuple[Array, Array]:
        """The judged (0) or the fitted (1) part's states, and their steps."""
        data, step = self._evaluator.data, self._evaluator.step
        if place == "start":
            return data.initial_observations[rows := self._episodes[part]], 0 * rows
        states = data.next_observations if place == "next" else data.observations
        return states[rows := self._rows[part]], step[rows] + (place == "next")

    def _at(self, place: str, part: int, choices: Array) -> tuple[Array, Array]:
        """The regions of those states, and the choices there."""
        choices = choices[(self._episodes if place == "start" else self._rows)[part]]
        if (regions := self._located.get((place, part))) is None:
            states, step = self._states(place, part)
            regions = self.regions.locate(self._evaluator.inputs(states, step, choices))
        if self._evaluator.is_discrete:  # then every policy has the same regions
            self._located[place, part] = regions
        return regions, choices

    def _q_values(self, place: str, choices: Array, solution: _Values) -> Array:
        q = self.model.q_values(self._at(place, 0, choices)[0], solution.averages)
        return q + solution.trend.q_values(*self._states(place, 0)) if solution.trend else q

    def _values(self, place: str, choices: Array, solution: _Values) -> Array:
        q = self._q_values(place, choices, solution)
        if not self._evaluator.is_discrete:
            return q[:, 0]
        return np.asarray((q * self._at(place, 0, choices)[1]).sum(axis=1))

    def _numbers(self, actions: Array) -> Array:
        return actions if self._evaluator.is_discrete else np.zeros(len(actions), dtype=np.int64)
