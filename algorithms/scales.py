"""A dataset's natural scales. Defaults are stated in these, so they carry over between tasks."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from ..envs.data.counts import pair_indices
from ..envs.data.dataset import Dataset
from ..envs.spaces import standardisation
from ..envs.streams import stream
from ..envs.types import Array
from .shared_work import shared

REFERENCE_HORIZON = 100
"""The effective horizon at the usual γ = 0.99, at which a factor of the horizon is 1."""
_MIN_HORIZON = 10  # even a bandit's critic errs away from the data
_UNBOUNDED = 1e30
_LSTD_FEATURES, _LSTD_TRANSITIONS, _LSTD_RIDGE = 256, 20_000, 1e-4
_TRANSITIONS_PER_FEATURE = 20  # with fewer, LSTD fits the noise that it should measure
_MIN_TD_STD = 0.01  # of the reward range


def reward_unit(data: Dataset) -> float:
    """The width of the reward range, counting the 0 that follows an episode's end."""
    low, high = data.step_range
    return float(high - low) or 1.0


def logged_reward_scale(data: Dataset) -> float:
    """The range of the dataset's rewards. Tolerances use it, so a declared range loosens none."""
    rewards = data.rewards
    low, high = float(rewards.min()), float(rewards.max())
    if data.terminals.any() or low == high:
        low, high = min(low, 0.0), max(high, 0.0)
    return high - low or min(reward_unit(data), 1.0)


def horizon(data: Dataset, gamma: float) -> float:
    """The effective horizon H = 1/(1 − γ(1 − p)), for the dataset's fraction p of terminals."""
    return 1 / (1 - gamma * (1 - float(data.terminals.mean())))


def rows_per_input(data: Dataset) -> float:
    """n/d, for n transitions and d network inputs or, on a tabular task, d visited pairs."""
    if isinstance(data.observation_space, Discrete) and isinstance(data.action_space, Discrete):
        return len(data) / len(np.unique(pair_indices(data)))
    return len(data) / int(data.observations[0].size + data.actions[0].size)


@shared(lambda data, gamma: (data.content_hash, gamma))
def td_std(data: Dataset, gamma: float) -> float:
    """The standard deviation of the behaviour policy's TD errors r + γ V(s′) − V(s).

    It measures how much one action and one transition matter to a return, which the reward range
    does not. V is fitted by least-squares temporal difference learning (LSTD), on random ReLU
    features of the states.
    """
    rng = stream(0, "td_std")
    rows = rng.permutation(len(data))[:_LSTD_TRANSITIONS]
    states, next_states = data.observations[rows], data.next_observations[rows]
    size = min(_LSTD_FEATURES, len(rows) // _TRANSITIONS_PER_FEATURE)
    if isinstance(data.observation_space, Discrete):
        embeddings = rng.standard_normal((int(data.observation_space.n), max(size, 1)))
        states, next_states = embeddings[states], embeddings[next_states]
    (mean, std), width = standardisation(states), states.shape[1]
    weights, biases = rng.normal(0, width**-0.5, (width, size)), rng.normal(0, 0.5, size)

    def features(observations: Array) -> Array:
        hidden = ((observations - mean) / std @ weights + biases).clip(min=0)
        return np.column_stack([np.ones(len(rows)), hidden])

    phi, rewards = features(states), data.rewards[rows]
    differences = phi - gamma * ~data.terminals[rows, None] * features(next_states)
    ridge = _LSTD_RIDGE * len(rows) * np.diag(np.arange(size + 1) > 0)  # it spares the constant
    theta = np.linalg.lstsq(phi.T @ differences + ridge, phi.T @ rewards)[0]
    return max(float(np.std(rewards - differences @ theta)), _MIN_TD_STD * reward_unit(data))


def default_unit(data: Dataset, gamma: float) -> float:
    """The number that a neural agent divides rewards by, unless it has a `reward_scale`.

    With continuous actions it is proportional to σH, for the standard deviation σ of the TD errors.
    An error of σ in each Bellman backup can move a value that far, so a hyperparameter in this unit
    is compared with a critic's errors.
    """
    if not isinstance(data.action_space, Box):
        return reward_unit(data)
    steps = max(horizon(data, gamma), _MIN_HORIZON)
    return td_std(data, gamma) * steps / REFERENCE_HORIZON


def value_units(data: Dataset, gamma: float, reward_scale: float | str | None) -> dict[str, float]:
    """The units in which a critic learns, for a value of the hyperparameter `reward_scale`.

    Rewards are divided by `reward_unit`. A value is `value_level` plus `value_gain` times the
    critic's output, and TD targets are clipped between `lowest_value` and `highest_value`.
    `default_unit` is the default `reward_unit`, and `reward_span` the width of the reward range,
    both measured in the unit that is used.
    """
    default = default_unit(data, gamma)
    if reward_scale is None:
        unit, steps = default, horizon(data, gamma)
        level = float(data.rewards.mean()) * steps / unit
        gain = steps**0.5 * (reward_unit(data) / unit)
        low, high = (end / unit for end in data.value_range(gamma))
    else:  # values are the network's plain outputs, as in the papers
        by_returns = float(np.ptp(data.episode_returns[data.whole_episodes])) / 1000 or 1.0
        unit = by_returns if isinstance(reward_scale, str) else 1 / reward_scale
        level, gain, low, high = 0.0, 1.0, -_UNBOUNDED, _UNBOUNDED
    scale = {"reward_unit": unit, "default_unit": default / unit}
    scale |= {"reward_span": reward_unit(data) / unit, "value_level": level, "value_gain": gain}
    v_min = data.value_range(gamma)[0] / unit
    return scale | {"lowest_value": low, "highest_value": high, "v_min": v_min}
