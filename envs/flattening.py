"""Dict and Tuple observations as vectors: keys sorted, and each leaf's numbers as they are.

Readers, simulators and policies all flatten here, so they can't disagree about the order.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .errors import InputError
from .types import Array

MOST_DEPTH = 32


def flat_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """A Box for any space of several numbers. Others are returned as they are."""
    if not isinstance(
        space, spaces.Dict | spaces.Tuple | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        return space
    lows, highs = zip(*map(_bounds, _leaves(space)), strict=True)
    low, high = (np.concatenate(ends, None, dtype=np.float32) for ends in (lows, highs))
    return spaces.Box(low, high)


def flat_observation(observation: Any) -> Array:
    """A copy of one observation: a vector, or a lone number."""
    # Arrays are ruled out first, since this runs at every step and Mapping is slow to test.
    if not isinstance(observation, np.ndarray) and isinstance(observation, Mapping | tuple):
        return np.concatenate(list(_leaves(observation)), axis=None)
    array = np.array(observation)
    return array.ravel() if array.ndim else array


def flat_rows(observations: Any, *, tuples_hold_columns: bool = False) -> Any:
    """Many observations, given as a list of them or as one structure of columns."""
    if isinstance(observations, np.ndarray):
        return observations
    if isinstance(observations, Mapping) or (
        tuples_hold_columns and isinstance(observations, tuple)
    ):
        leaves = [np.atleast_1d(leaf) for leaf in _leaves(observations)]
        if len(lengths := {len(leaf) for leaf in leaves}) != 1:
            raise InputError(f"the parts of the observations have {sorted(lengths)} rows")
        return np.hstack([leaf.reshape(len(leaf), leaf[:1].size) for leaf in leaves])
    if isinstance(observations, list) and any(
        isinstance(first, Mapping | tuple) for first in observations[:1]
    ):
        return [flat_observation(observation) for observation in observations]
    return observations


def keys_of(observations: Any) -> tuple[str, ...] | None:
    """The sorted keys of a Dict space, or of a batch of its observations. Nested ones are `a/b`."""
    if isinstance(observations, list) and observations:
        observations = observations[0]
    return tuple(_paths(observations)) if isinstance(observations, Mapping) else None


def require_keys(
    given: tuple[str, ...] | None, expected: tuple[str, ...] | None, whose: str
) -> None:
    """Refuse other keys, whose numbers would land in the wrong columns. Vectors have none."""
    if given and expected and given != expected:
        raise InputError(
            f"the observations have the keys {', '.join(given)}, but {whose} {', '.join(expected)}"
        )


def declared_order(space: spaces.Space[Any], first: int = 0) -> list[int]:
    """The columns of a flat observation, as they would come if keys kept their declared order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return list(range(first, first + int(np.prod(space.shape or ()))))
    parts: dict[Any, Any] = dict(space if isinstance(space, Mapping) else enumerate(space))
    columns = {}
    for key in sorted(parts):
        columns[key] = declared_order(parts[key], first)
        first += len(columns[key])
    return [column for key in parts for column in columns[key]]


def _paths(value: Mapping[Any, Any], depth: int = 0) -> Iterator[str]:
    for key in sorted(value):
        if isinstance(value[key], Mapping) and depth < MOST_DEPTH:
            yield from (f"{key}/{path}" for path in _paths(value[key], depth + 1))
        else:
            yield str(key)


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth > MOST_DEPTH:
        raise InputError(f"observations are nested more than {MOST_DEPTH} deep, the limit")
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value))
    if not isinstance(value, tuple | spaces.Tuple):
        yield value
        return
    for part in value:
        yield from _leaves(part, depth + 1)


def _bounds(leaf: spaces.Space[Any]) -> tuple[Any, Any]:
    match leaf:
        case spaces.Box():
            return leaf.low, leaf.high
        case spaces.Discrete():
            return leaf.start, leaf.start + leaf.n - 1
        case spaces.MultiDiscrete():
            return leaf.start, leaf.start + leaf.nvec - 1
        case spaces.MultiBinary():
            return np.zeros(leaf.shape), np.ones(leaf.shape)
    raise InputError(f"observations must be made of numbers, but have a part in {leaf}")
