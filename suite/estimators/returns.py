"""What a log's episodes earned."""

import numpy as np

from ...envs.data.dataset import Dataset
from ...envs.data.episodes import steps
from ...envs.types import Array
from .horizon import last_rows, typical_value

_NEGLIGIBLE_TAIL = 0.05


def returns_to_go(data: Dataset, gamma: float) -> Array:
    """The discounted rewards that each row's episode went on to log."""
    returns, place = data.rewards.copy(), steps(data.episode_ids)
    goes_on = np.flatnonzero(~last_rows(data) & ~data.terminals)
    order = goes_on[np.argsort(-place[goes_on], kind="stable")]
    for rows in np.split(order, np.flatnonzero(np.diff(place[order])) + 1):
        returns[rows] += gamma * returns[rows + 1]
    return returns


def logged_returns(data: Dataset, gamma: float) -> Array:
    """Each episode's discounted return, with a typical value for what follows a cut."""
    logged, tails = returns_to_go(data, gamma)[steps(data.episode_ids) == 0], _tails(data, gamma)
    return np.asarray(logged + tails * typical_value(data, gamma))


def returns_are_whole(data: Dataset, gamma: float) -> bool:
    """Whether little of the discounted returns lies past where episodes were cut."""
    return bool(_tails(data, gamma).mean() <= _NEGLIGIBLE_TAIL)


def _tails(data: Dataset, gamma: float) -> Array:
    last = last_rows(data)
    return np.asarray(gamma ** (steps(data.episode_ids)[last] + 1) * ~data.terminals[last])
