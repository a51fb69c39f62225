"""What a log shows about how its episodes end, and so about the values that are possible."""

import numpy as np

from ...envs.data.dataset import Dataset
from ...envs.data.doubts import hidden_time_limit
from ...envs.types import Array

MOST_STEPS = 12  # past which a logged return is too noisy to correct a value model by


def last_rows(data: Dataset) -> Array:
    return np.append(np.diff(data.episode_ids) != 0, True)


def all_end(data: Dataset) -> bool:
    """Whether every episode's last row is terminal."""
    return bool(data.terminals[last_rows(data)].all())


def is_one_step(data: Dataset) -> bool:
    return len(data) == data.episodes and bool(data.terminals.all())


def longest_episode(data: Dataset) -> int:
    return int(np.bincount(data.episode_ids).max())


def all_end_soon(data: Dataset) -> bool:
    """Whether every episode is short, and is logged to its end with no gap."""
    return all_end(data) and not data.timeouts.any() and longest_episode(data) <= MOST_STEPS


def time_limit(data: Dataset) -> int | None:
    """The step after which episodes end, if their states don't show it. A model then needs it."""
    return hidden_time_limit(data.observations, data.terminals, last_rows(data))


def typical_value(data: Dataset, gamma: float) -> float:
    """The one value that, given to every state, equals its own mean backup."""
    return float(data.rewards.mean() / (1 - gamma * (1 - data.terminals.mean())))


def value_limits(data: Dataset, gamma: float) -> tuple[float, float]:
    """V_min and V_max. Undiscounted, no policy is taken to outlast the longest logged episode."""
    if gamma < 1 and not (data.terminals.all() or time_limit(data)):
        return data.value_range(gamma)
    length = float((gamma ** np.arange(longest_episode(data))).sum())
    return data.step_range[0] * length, data.step_range[1] * length
