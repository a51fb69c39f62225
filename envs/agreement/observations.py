"""Whether a dataset's observations are the environment's: in range, in order and in motion."""

import numpy as np
from gymnasium.spaces import Box

from ..data.dataset import Dataset
from ..simulator import Simulator
from ..types import Array
from .mujoco_replay import replay_error
from .neighbours import Trial

_MAX_ROWS = 200_000
_MAX_FRACTION_OUTSIDE, _NEARLY_ALL = 0.2, 0.9
_MARGIN = 0.1  # past the logged extremes, as a fraction of their span
_MAX_REPLAY_ERROR = 1e-4  # the same physics gives about 1e-6
_COLUMNS_NAMED = 8
_CAUSES = "Check the order and units of the columns, and the environment's version and env_kwargs"


def observation_mismatch(trial: Trial, simulator: Simulator) -> str | None:
    """The plainest sign, if there is any, that the dataset came from another environment."""
    data, env = trial.data, simulator.env_id
    if len(columns := _outside_the_space(data, trial.starts)):
        return f"its observations lie outside the bounds of {env} in {_named(columns)}. {_CAUSES}"
    if len(columns := _starts_outside_the_data(data, trial.starts)):
        return f"{env} starts outside the logged range of {_named(columns)}. {_CAUSES}"
    if len(columns := _logged_starts_elsewhere(data, trial.starts)):
        return f"its episodes start where those of {env} don't, in {_named(columns)}. {_CAUSES}"
    if (error := replay_error(data, simulator)) is not None:
        if error <= _MAX_REPLAY_ERROR:
            return None
        return (
            f"most of its transitions replay in {env} with an error over {error:.2g}, so they were "
            f"recorded with another body or other physics. {_CAUSES}. For D4RL's data, give its "
            "D4RL name as env"
        )
    if len(columns := trial.columns_that_move_otherwise()):
        return (
            f"from like states and actions, {env} moves otherwise than the dataset in "
            f"{_named(columns)} of the observations. {_CAUSES}"
        )
    return None


def _outside_the_space(data: Dataset, starts: Array) -> Array:
    if not isinstance(space := data.observation_space, Box):
        return np.zeros(0, dtype=int)
    sample = data.observations[:: 1 + len(data) // _MAX_ROWS]
    slack = 1e-5 * np.abs(sample).max(axis=0)
    logged, played = (
        _outside(own, space.low - slack, space.high + slack) for own in (sample, starts)
    )
    # An environment that breaks its own bounds says nothing by them.
    return np.flatnonzero((logged > _MAX_FRACTION_OUTSIDE) & (played == 0))


def _starts_outside_the_data(data: Dataset, starts: Array) -> Array:
    if data.observations.ndim == 1:
        return np.zeros(0, dtype=int)
    low, high = data.observations.min(axis=0), data.observations.max(axis=0)
    margin = _margin(data)
    return np.flatnonzero(_outside(starts, low - margin, high + margin) > 0.5)


def _logged_starts_elsewhere(data: Dataset, starts: Array) -> Array:
    if data.observations.ndim == 1 or data.flaws:  # then the logged starts are guesses
        return np.zeros(0, dtype=int)
    table = starts.reshape(len(starts), -1).astype(float)
    margin = np.ptp(table, axis=0) + _margin(data)
    low, high = table.min(axis=0) - margin, table.max(axis=0) + margin
    return np.flatnonzero(_outside(data.initial_observations, low, high) > _NEARLY_ALL)


def _margin(data: Dataset) -> Array:
    rounding = 10 * np.spacing(np.abs(data.observations[0])) + 1e-9
    return np.asarray(_MARGIN * np.ptp(data.observations, axis=0) + rounding)


def _outside(observations: Array, low: Array, high: Array) -> Array:
    """The fraction of the observations that lie outside the bounds, in each column."""
    table = observations.reshape(len(observations), -1)
    return np.asarray(((table < low) | (table > high)).mean(axis=0))


def _named(columns: Array) -> str:
    listed = ", ".join(map(str, columns[:_COLUMNS_NAMED]))
    more = f" and {len(columns) - _COLUMNS_NAMED} more" * (len(columns) > _COLUMNS_NAMED)
    return f"column{'s' * (len(columns) > 1)} {listed}{more}"
