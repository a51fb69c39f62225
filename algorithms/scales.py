"""The units of a dataset, in which defaults are stated so that they carry over between tasks."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete

from ..envs.data.counts import pair_indices
from ..envs.data.dataset import Dataset
from ..envs.spaces import Kind, kind_of


@dataclass(frozen=True)
class Default:
    """A setting's default for each kind of task."""

    finite: float
    vectors: float
    control: float | None = None

    def on(self, kind: Kind) -> float:
        """The default for one kind of task."""
        if kind == "control" and self.control is not None:
            return self.control
        return self.finite if kind == "finite" else self.vectors

    def resolve(self, given: float | None, data: Dataset) -> float:
        """The `given` value or, if that is None, the default for this kind of data."""
        return (
            self.on(kind_of(data.observation_space, data.action_space)) if given is None else given
        )


def reward_unit(data: Dataset) -> float:
    """The width of the reward range, counting the 0 that follows an episode's end."""
    low, high = data.step_range
    return float(high - low) or 1.0


def logged_reward_scale(data: Dataset) -> float:
    """The width of the logged rewards, for tolerances, which a declared range must not loosen."""
    rewards = data.rewards
    low, high = float(rewards.min()), float(rewards.max())
    if data.terminals.any() or low == high:
        low, high = min(low, 0.0), max(high, 0.0)
    return high - low or min(reward_unit(data), 1.0)


def horizon(data: Dataset, gamma: float) -> float:
    """The discounted length of an episode, at the data's rate of termination."""
    return 1 / (1 - gamma * (1 - float(data.terminals.mean())))


def rows_per_input(data: Dataset) -> float:
    """n/d for a network: d counts its inputs or, on a finite task, the logged pairs."""
    if isinstance(data.observation_space, Discrete) and isinstance(data.action_space, Discrete):
        return len(data) / len(np.unique(pair_indices(data)))
    return len(data) / int(data.observations[0].size + data.actions[0].size)
