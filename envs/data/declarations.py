"""Checks of what a log declares besides its transitions."""

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from ..errors import InputError
from ..types import Array, Space
from . import columns
from .columns import frozen

_MOST_FEATURES = 8192


def checked_ids(episode_ids: ArrayLike, rows: int) -> Array:
    ids = columns.scalars("episode_ids", episode_ids, rows)
    first_rows = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    names, stretches = np.unique(ids[first_rows], return_counts=True)
    if stretches.max() > 1:
        raise InputError(
            f"the rows of episode {names[stretches.argmax()]} are not adjacent. "
            "Sort the log by episode, then by step"
        )
    return ids


def bounds(name: str, declared: tuple[float, float]) -> tuple[float, float]:
    bounds = columns.scalars(name, declared)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f"{name} must be (lowest, highest), not {declared}")
    return float(bounds[0]), float(bounds[1])


def checked_range(declared: tuple[float, float] | None, rewards: Array) -> tuple[float, float]:
    if declared is None:
        return float(rewards.min()), float(rewards.max())
    low, high = bounds("reward_range", declared)
    columns.within("rewards", rewards, low, high)
    return low, high


def checked_ongoing(
    declared: tuple[float, float] | None, rewards: Array, terminals: Array
) -> tuple[float, float] | None:
    if declared is None:
        return None
    low, high = bounds("ongoing_reward_range", declared)
    outside = ~terminals & ((rewards < low - 1e-6 * abs(low)) | (rewards > high + 1e-6 * abs(high)))
    columns.refuse_first("rewards", rewards, outside, "is outside ongoing_reward_range")
    return low, high


def checked_behavior(probs: ArrayLike | None, states: Space, actions: Space) -> Array | None:
    if probs is None:
        return None
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        raise InputError("behavior_probs is a table, so states and actions must be Discrete")
    return columns.probabilities("behavior_probs", probs, (int(states.n), int(actions.n)))


def checked_features(features: ArrayLike | None, states: Space, actions: Space) -> Array | None:
    if features is None:
        return None
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        raise InputError("features is a table over states and actions, so both must be Discrete")
    table = columns.numbers("features", features)
    if table.ndim != 3 or table.shape[:2] != (states.n, actions.n):
        raise InputError(
            f"features must have shape ({states.n}, {actions.n}, d), not {table.shape}"
        )
    if table.shape[2] > _MOST_FEATURES:
        raise InputError(
            f"features has d = {table.shape[2]:,}, but the limit is {_MOST_FEATURES:,}"
        )
    return frozen(table, np.float64)


def checked_propensities(values: ArrayLike, rows: int, actions: Space) -> Array:
    if not isinstance(actions, Discrete):
        raise InputError("propensities are probabilities, so the actions must be discrete")
    chances = columns.scalars(
        "propensities", np.full(rows, values) if np.isscalar(values) else values, rows
    )
    reason = "is not a logged action's probability, which is above 0 and at most 1"
    columns.refuse_first("propensities", chances, (chances <= 0) | (chances > 1 + 1e-6), reason)
    return frozen(chances, np.float64)
