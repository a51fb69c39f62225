"""A dataset matched to the environment that will score it, with a warning for each mismatch."""

from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ..data.dataset import Dataset
from ..flattening import declared_order, keys_of, require_keys
from ..simulator import Simulator
from .neighbours import Trial
from .observations import observation_mismatch
from .returns import about_lengths, about_reward_range, as_scored, reward_gap


class _Reading(NamedTuple):
    """One order of the dataset's columns, and how well it fits."""

    trial: Trial
    #: What the environment pays for a step beyond the logged reward.
    gap: float
    about_observations: str | None
    about_rewards: str | None

    @property
    def faults(self) -> int:
        return bool(self.about_observations) + bool(self.about_rewards and not self.gap)


def matched(
    data: Dataset,
    simulator: Simulator,
    observation_space: gymnasium.Space[Any],
    *,
    reward_shift: float = 0.0,
    is_range_declared: bool = False,
) -> Dataset:
    """`data` with its columns in the simulator's order, and its returns as they would be scored."""
    env = simulator.env_id
    require_keys(data.observation_keys, keys_of(observation_space), f"{env} has")
    order, orders = declared_order(observation_space), [data]
    # A flat dataset may have come from Gymnasium's `flatten`, which keeps the declared order.
    if data.observation_keys is None and order != sorted(order):
        orders.append(_reordered(data, np.argsort(order)))
    try:
        readings = [_reading(own, simulator, reward_shift) for own in orders]
        best = min(readings, key=lambda reading: reading.faults)
        data, gap = best.trial.data, best.gap
        found = [best.about_observations, best.about_rewards, about_lengths(data, simulator)]
    except Exception as error:  # a policy may still avoid whatever it was
        doubt = f"it couldn't be compared with {env}: {type(error).__name__}: {error}"
        return replace(as_scored(data, 0.0), warnings=(*data.warnings, doubt))
    if is_range_declared and not gap:
        found.append(about_reward_range(best.trial, env))
    if len(readings) > 1 and readings[0].faults == readings[1].faults:
        found.append(
            f"its observations are flat, and fit the keys of {env} as well in their declared order "
            "as sorted. They were read as sorted. To settle it, store them under their keys"
        )
    return replace(as_scored(data, gap), warnings=(*data.warnings, *filter(None, found)))


def _reading(data: Dataset, simulator: Simulator, reward_shift: float) -> _Reading:
    trial = Trial.of(data, simulator)
    gap, about_rewards = reward_gap(trial, simulator.env_id, reward_shift)
    return _Reading(trial, gap, observation_mismatch(trial, simulator), about_rewards)


def _reordered(data: Dataset, columns: Any) -> Dataset:
    names = "observations", "next_observations", "initial_observations"
    moved: dict[str, Any] = {name: getattr(data, name).take(columns, axis=1) for name in names}
    return replace(data, **moved)
