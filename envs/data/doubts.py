"""Warnings about a log that can be read, but may not mean what it seems to."""

import numpy as np
from gymnasium.spaces import Box

from ..types import Array, Space
from . import episodes

_FEWEST_EPISODES, _SHARE_AT_LIMIT = 3, 0.2
_FEWEST_ROWS, _SHARE_OF_GAPS = 20, 0.02


def hidden_time_limit(
    observations: Array, terminals: Array, ends: Array, declared: int | None = None
) -> int | None:
    """The number of steps after which episodes are marked terminal, if no state shows why."""
    ids = episodes.number(ends)
    lengths = np.bincount(ids)
    limit = int(lengths.max())
    at_limit = lengths == limit
    fewest = 1 if limit == declared else max(_FEWEST_EPISODES, _SHARE_AT_LIMIT * len(lengths))
    if limit == 1 or at_limit.sum() < fewest or not terminals[ends][at_limit].all():
        return None
    last, earlier = observations[ends & at_limit[ids]], observations[~ends]
    if observations.ndim == 1:
        is_shown = not np.isin(last, earlier).any()
    else:  # some column counts the steps, up or down
        is_shown = any((last.min(0) > earlier.max(0)) | (last.max(0) < earlier.min(0)))
    return None if is_shown else limit


def about_time_limit(
    observations: Array, terminals: Array, ends: Array, declared: int | None
) -> list[str]:
    if not (limit := hidden_time_limit(observations, terminals, ends, declared)):
        return []
    return [
        f"episodes are marked as ended after exactly {limit} steps, which the state doesn't show. "
        "If that is only a time limit, mark those rows as timeouts (--timeout, or --cut-short). "
        "If nothing is earned afterwards, a policy does better if it is told the step: as a "
        "feature, or in a column for --step that counts each episode's rows."
    ]


def about_order(ends: Array, marked_ends: Array) -> list[str]:
    """For a log whose episodes were found by where s′ is not the next row."""
    jumps = ends[~marked_ends]
    if len(jumps) < _FEWEST_ROWS or jumps.mean() < 0.25:
        return []
    return [
        f"{jumps.mean():.0%} of the rows are not followed by their next observation, so they seem "
        "not to be in time order, and the start states are guesses. Sort the rows, or give "
        "initial_observations."
    ]


def about_next_states(states: Array, next_states: Array, goes_on: Array) -> list[str]:
    """`goes_on` marks the rows whose episode goes on in the following row."""
    differs = (next_states[:-1] != states[1:]).reshape(len(states) - 1, states[0].size).any(axis=1)
    if (wrong := differs[goes_on[:-1]]).sum() < max(_FEWEST_ROWS, _SHARE_OF_GAPS * len(wrong)):
        return []
    return [
        f"in {wrong.mean():.0%} of the rows, the next state is not the state of the episode's "
        "following row. Either rows are missing or out of order, or the next states are wrong, "
        "and should be left out."
    ]


def about_bounds(actions: Array, space: Space) -> list[str]:
    if not isinstance(space, Box):
        return []
    slack = 1e-4 * np.abs(actions).max(axis=0)
    outside = ((actions < space.low - slack) | (actions > space.high + slack)).any(axis=1)
    if not outside.any():
        return []
    return [
        f"{outside.sum():,} rows have an action outside the bounds of the action space, the first "
        f"at row {outside.argmax()}. Clip them if the environment did, or check their units."
    ]
