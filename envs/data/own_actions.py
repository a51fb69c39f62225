"""Discrete actions that are not numbered from 0: agents get numbers, and users their own values."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from ..errors import InputError
from ..types import Array
from . import columns

_MOST_COMBINATIONS = 10_000


def numbered_space(space: Space[Any]) -> tuple[Space[Any], Array | None]:
    """The action space numbered from 0, and the value of each number if that changed it."""
    starts: Array | int
    if isinstance(space, MultiBinary):
        sizes, starts = np.full(space.shape, 2).ravel(), 0
    elif isinstance(space, MultiDiscrete):
        sizes, starts = space.nvec.ravel(), space.start.ravel()
    elif isinstance(space, Discrete) and space.start != 0:
        sizes, starts = np.array([space.n]), int(space.start)
    else:
        return space, None
    if (total := math.prod(sizes.tolist())) > _MOST_COMBINATIONS:
        raise InputError(
            f"{space} has {total:,} combinations, but the limit is {_MOST_COMBINATIONS:,}"
        )
    values = np.stack(np.unravel_index(np.arange(total), sizes), axis=1) + starts
    return Discrete(total), values.reshape(total, *(space.shape or ()))


def numbered_actions(actions: Array, space: Space[Any]) -> tuple[Array, Space[Any], Array | None]:
    """The actions and their space, numbered from 0, and the value of each number if it changed."""
    numbered, values = numbered_space(space)
    if values is None:
        return actions, space, None
    starts, sizes = np.ravel(values[0]), np.ravel(values[-1] - values[0] + 1)
    if actions[0].size != len(sizes):
        raise InputError(f"actions has {actions[0].size} numbers a row, but its space is {space}")
    offsets = actions.reshape(len(actions), -1) - starts
    outside = (offsets < 0) | (offsets >= sizes) | (offsets % 1 != 0)
    columns.refuse_first("actions", actions, outside, f"is not in {space}")
    numbers = np.ravel_multi_index(tuple(offsets.T.astype(np.int64)), sizes)
    return np.asarray(numbers), numbered, values


def choice_space(space: Space[Any]) -> Box | Discrete:
    """An environment's action space as agents see it."""
    return columns.checked_space("action_space", numbered_space(space)[0])
