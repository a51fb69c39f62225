"""Between the environment's units and the networks': standardised states, actions in [−1, 1]."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import standardisation
from ....envs.types import Array
from ...agent import Run
from .module import Part, stacked


def one_hot(indices: Tensor, size: int) -> Tensor:
    return (indices[..., None] == torch.arange(size, device=indices.device)).float()


class Scaling(Part):
    def __init__(self, runs: Sequence[Run]) -> None:
        device, space = torch.device(runs[0].device), runs[0].data.observation_space
        self._numbered = isinstance(space, Discrete)
        if isinstance(space, Discrete):
            self.state_width = int(space.n)
        else:
            self.state_width = space.shape[0]
            moments = stacked([standardisation(run.data.observations) for run in runs], device)
            self._centre, self._spread = moments[:, :1], moments[:, 1:]
        bounds = stacked([_action_bounds(run.data) for run in runs], device)
        self._low, self._high = bounds[:, :1], bounds[:, 1:]
        self._middle = (self._low + self._high) / 2
        self._reach = ((self._high - self._low) / 2).where(self._high > self._low, 1.0)
        self.action_width = bounds.shape[-1]

    def states(self, observations: Tensor) -> Tensor:
        if self._numbered:
            return one_hot(observations, self.state_width)
        return (observations - self._centre) / self._spread

    def actions(self, actions: Tensor) -> Tensor:
        return ((actions - self._middle) / self._reach).clamp(-1, 1)

    def restored(self, actions: Tensor) -> Tensor:
        return (self._middle + self._reach * actions).clamp(self._low, self._high)


def _action_bounds(data: Dataset) -> tuple[Array, Array]:
    """The declared bounds or, where those are infinite, the logged ones."""
    space = data.action_space
    if not isinstance(space, Box):  # they become one-hot, which needs no scaling
        return -np.ones(space.n), np.ones(space.n)
    return (
        np.where(space.bounded_below, space.low, data.actions.min(axis=0)),
        np.where(space.bounded_above, space.high, data.actions.max(axis=0)),
    )
