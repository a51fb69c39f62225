"""A policy's value, estimated from a log alone by fitted Q-evaluation on linear features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from ...algorithms import Run
from ...algorithms.linear.critics.closed_form import constrained_critic
from ...algorithms.linear.function_class import LinearClass
from ...algorithms.linear.iteration import sampling_error
from ...algorithms.linear.regression import Regression
from ...envs.data.dataset import Dataset
from ...envs.policy import Policy, scored_actions, scored_probs
from ...envs.spaces import count
from ...envs.streams import stream
from ...envs.types import Array

_FOURIER_FEATURES = 256
# Enough that a pair which was seen once, and led back to itself, doesn't hold a policy for ever.
_RIDGE = 0.3
ONE_SIDED, _TWO_SIDED = 1.645, 1.96  # the normal quantiles for 95%


@dataclass(frozen=True)
class Estimate:
    #: Where the log has nothing to say, `value` assumes a typical value, and `floor` the lowest.
    value: float
    floor: float
    standard_error: float

    @property
    def interval(self) -> tuple[float, float]:
        reach = _TWO_SIDED * self.standard_error
        return self.value - reach, self.value + reach

    @property
    def lower_bound(self) -> float:
        return self.floor - ONE_SIDED * self.standard_error


class Evaluator:
    """Values policies from `data`, which must have had no part in making them."""

    def __init__(self, data: Dataset, gamma: float, seed: int) -> None:
        self._data, self._gamma, self._seed = data, gamma, seed

    def value(self, policy: Policy) -> float:
        """The fixed point of fitted Q-evaluation, kept within the value range."""
        _, regression, probs = self._problem(policy)
        return _start_value(
            regression, regression.bellman_system(probs)[0], regression.typical_value
        )

    def pessimistic_value(self, policy: Policy, eps_scale: float) -> float:
        """The lowest f(s₀, π) whose Bellman error is within `eps_scale` σ² d/n."""
        _, regression, probs = self._problem(policy)
        lowest = constrained_critic(regression, probs, eps_scale * self._noise).start_value
        # Past V_max the fit has broken down, which vouches for nothing.
        return lowest if lowest <= regression.v_max else regression.v_min

    def estimate(self, policy: Policy) -> Estimate:
        """With a floor and a standard error, which hold for one-hot features."""
        return _estimate(*self._problem(policy))

    def behavior(self) -> Estimate:
        """The value of the policy that made the log, which is on-policy if actions are ignored."""
        data = _with_one_action(self._data)
        regression = self._regression_on(data)
        return _estimate(data, regression, np.ones((len(regression.start), 1)))

    def _problem(self, policy: Policy) -> tuple[Dataset, Regression, Array]:
        data = self._data
        if isinstance(data.action_space, Discrete):
            regression = self._shared_regression
            return (
                data,
                regression,
                scored_probs(policy, regression.support, count(data.action_space)),
            )
        # Each continuous action joins its state, which leaves a chain with nothing to choose.
        rng = stream(self._seed, "evaluated actions")
        pairs: dict[str, Any] = {
            name: _pairs(data, states, scored_actions(policy, states, rng))
            for name, states in (
                ("next_observations", data.next_observations),
                ("initial_observations", data.initial_observations),
            )
        }
        regression = self._regression_on(chain := replace(self._chain, **pairs))
        return chain, regression, np.ones((len(regression.start), 1))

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
        return LinearClass(ridge=_RIDGE, fourier_features=_FOURIER_FEATURES).regression(run)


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


def _estimate(data: Dataset, regression: Regression, probs: Array) -> Estimate:
    """Row i moves the estimate by (φᵢᵀw) δᵢ, for its TD error δᵢ, and these are uncorrelated.

    A fit hides the share hᵢ = φᵢᵀΛ⁻¹φᵢ of a row's noise, which is all of it for a pair that was
    seen once. That share is filled in with the mean variance.
    """
    weights, _, solve = regression.bellman_system(probs)
    prior, features = regression.typical_value, regression.features
    theta, logged = solve(regression.prior_moment(prior)), (np.arange(len(data)), data.actions)
    values = prior + (probs * regression.q(theta)).sum(axis=1)
    next_values = np.where(data.terminals, 0.0, values[regression.arrivals(data)])
    fitted = prior + features.values(data.observations, theta)[logged]
    squares = (data.rewards + regression.gamma * next_values - fitted) ** 2
    leverage = regression.width_function()(data.observations)[logged] ** 2
    variances = squares + leverage * squares.sum() / max((1 - leverage).sum(), 1.0)
    from_rows = features.values(data.observations, weights)[logged] ** 2 @ variances
    spread = regression.start @ (values - regression.start @ values) ** 2
    value = _start_value(regression, weights, prior)
    # The ridge pulls a logged pair down to the worst backup that was seen, and any other to V_min.
    worst = max(float((data.rewards + regression.gamma * next_values).min()), regression.v_min)
    unseen = _RIDGE * weights[regression.feature_sum == 0].sum()
    floor = _start_value(regression, weights, worst) - unseen * (worst - regression.v_min)
    return Estimate(
        value=value,
        floor=min(value, max(float(floor), regression.v_min)),
        standard_error=float(np.sqrt(from_rows + spread / len(data.initial_observations))),
    )
