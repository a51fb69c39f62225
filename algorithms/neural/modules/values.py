"""The units in which a network's values are held, so that one learning rate suits any rewards."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...agent import Run
from ...scales import horizon, reward_unit
from ..training.config import Plan
from ..training.replay import Batch
from .module import Part, stacked

_UNBOUNDED = 1e30


class ValueScale(Part):
    """A value is level + gain · output, from low to high, in `unit`s of reward. Each is (M, 1).

    The level is what the data's mean reward would earn, so an untrained value is neither
    pessimistic nor optimistic. The gain lets weights near 1 span the values of a long horizon.
    With a `reward_scale`, values are the network's plain outputs, as in the papers.
    """

    def __init__(self, runs: Sequence[Run], plan: Plan) -> None:
        self.gamma = runs[0].gamma
        table = stacked([_scale(run, plan) for run in runs], torch.device(runs[0].device))
        self.unit, self.level, self.gain, self.low, self.high = table.T[..., None].unbind()

    def __call__(self, outputs: Tensor) -> Tensor:
        """From outputs (…, M, B) to values."""
        return self.level + self.gain * outputs

    def clip(self, values: Tensor) -> Tensor:
        return values.clamp(self.low, self.high)

    def backup(self, batch: Batch, next_values: Tensor) -> Tensor:
        """r + γ V(s′), with V clipped to the value range as it is in `pevi`."""
        live = self.gamma * (1 - batch.terminals)
        return batch.rewards / self.unit + live * self.clip(next_values)


def value_unit(run: Run, plan: Plan) -> float:
    """The reward that counts as 1."""
    if plan.reward_scale is None:
        return reward_unit(run.data)
    if plan.reward_scale == "returns":
        return float(np.ptp(run.data.episode_returns[run.data.whole_episodes])) / 1000 or 1.0
    return 1 / plan.reward_scale


def _scale(run: Run, plan: Plan) -> tuple[float, ...]:
    unit = value_unit(run, plan)
    if plan.reward_scale is not None:
        return unit, 0.0, 1.0, -_UNBOUNDED, _UNBOUNDED
    steps = horizon(run.data, run.gamma)
    low, high = run.data.value_range(run.gamma)
    return unit, float(run.data.rewards.mean()) * steps / unit, steps**0.5, low / unit, high / unit
