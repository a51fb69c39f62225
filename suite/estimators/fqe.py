"""A policy's value, estimated from a log alone by fitted Q-evaluation on linear features."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from ...algorithms import Run
from ...algorithms.solvers.critics.closed_form import constrained_critic
from ...algorithms.solvers.linear.function_class import regression_of
from ...algorithms.solvers.linear.iteration import sampling_error
from ...algorithms.solvers.linear.regression import Regression
from ...envs.data.dataset import Dataset
from ...envs.policy import Policy, scored_actions, scored_probs
from ...envs.spaces import count
from ...envs.streams import stream
from ...envs.types import Array

_FOURIER_FEATURES = 256
# Enough that a pair which was seen once, and led back to itself, doesn't hold a policy for ever.
_RIDGE = 0.3


class LinearEvaluator:
    """Values policies from `data`, which must have had no part in making them."""

    def __init__(self, data: Dataset, gamma: float, seed: int) -> None:
        self._data, self._gamma, self._seed = data, gamma, seed

    def value(self, policy: Policy) -> float:
        """The fixed point of fitted Q-evaluation, kept within the value range."""
        regression, probs = self._problem(policy)
        return _start_value(
            regression, regression.bellman_system(probs)[0], regression.typical_value
        )

    def pessimistic_value(self, policy: Policy, eps_scale: float) -> float:
        """The lowest f(s₀, π) whose Bellman error is within `eps_scale` σ² d/n."""
        regression, probs = self._problem(policy)
        lowest = constrained_critic(
            regression, probs, eps_scale * self._noise, regression.v_min
        ).start_value
        # Past V_max the fit has broken down, which vouches for nothing.
        return lowest if lowest <= regression.v_max else regression.v_min

    def _problem(self, policy: Policy) -> tuple[Regression, Array]:
        data = self._data
        if isinstance(data.action_space, Discrete):
            regression = self._shared_regression
            return regression, scored_probs(policy, regression.support, count(data.action_space))
        # Each continuous action joins its state, which leaves a chain with nothing to choose.
        rng = stream(self._seed, "evaluated actions")
        pairs: dict[str, Any] = {
            name: _pairs(data, states, scored_actions(policy, states, rng))
            for name, states in (
                ("next_observations", data.next_observations),
                ("initial_observations", data.initial_observations),
            )
        }
        regression = self._regression_on(replace(self._chain, **pairs))
        return regression, np.ones((len(regression.start), 1))

    @cached_property
    def _chain(self) -> Dataset:
        logged = _pairs(self._data, self._data.observations, self._data.actions)
        space = Box(-np.inf, np.inf, logged.shape[1:])
        return replace(_with_one_action(self._data), observations=logged, observation_space=space)

    @cached_property
    def _shared_regression(self) -> Regression:
        return self._regression_on(self._data)

    @cached_property
    def _noise(self) -> float:
        """One σ² d/n for every policy, so that their version spaces have the same radius."""
        if isinstance(self._data.action_space, Discrete):
            return sampling_error(self._shared_regression)
        return sampling_error(self._regression_on(_with_one_action(self._data)))

    def _regression_on(self, data: Dataset) -> Regression:
        run = Run(data=data, gamma=self._gamma, seed=self._seed)
        return regression_of(run, _RIDGE, _FOURIER_FEATURES)


def _with_one_action(data: Dataset) -> Dataset:
    actions = np.zeros(len(data), dtype=np.int64)
    return replace(data, actions=actions, action_space=Discrete(1), features=None)


def _pairs(data: Dataset, states: Array, actions: Array) -> Array:
    if isinstance(data.observation_space, Discrete):
        states = states[:, None] == np.arange(data.observation_space.n)
    return np.column_stack([states, actions]).astype(np.float32)


def _start_value(regression: Regression, weights: Array, prior: float) -> float:
    value = prior + weights @ regression.prior_moment(prior)
    return float(np.clip(value, regression.v_min, regression.v_max))
