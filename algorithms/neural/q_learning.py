"""What discrete CQL and BCQ share: a Q-network with a target, in units that suit any rewards."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ...envs.policy import Policy
from ...envs.types import Array
from ..agent import Run
from ..policies import GreedyPolicy, Scores
from ..scales import horizon, reward_unit
from .networks import Network, stacked
from .replay import Batch


def at(values: Tensor, actions: Tensor) -> Tensor:
    """values (…, A) at actions (…)."""
    return values.gather(-1, actions[..., None])[..., 0]


class _Scale(NamedTuple):
    """Q = level + gain · network, between low and high, all counted in `unit`s of reward.

    The level is what the data's mean reward would earn, so an untrained Q is neither pessimistic
    nor optimistic. The gain lets weights near 1 span the values of a long horizon.
    """

    unit: float
    level: float
    gain: float
    low: float
    high: float

    @classmethod
    def of(cls, run: Run) -> Self:
        unit, steps = reward_unit(run.data), horizon(run.data, run.gamma)
        low, high = run.data.value_range(run.gamma)
        level = float(run.data.rewards.mean()) * steps
        return cls(unit, level / unit, steps**0.5, low / unit, high / unit)


class QFunction:
    def __init__(self, network: Network, runs: Sequence[Run], target_rate: float) -> None:
        self.network = network
        self._target = network.clone()
        self._target_rate = target_rate
        self._runs = runs
        self._scales = [_Scale.of(run) for run in runs]
        table = stacked([np.array(scale) for scale in self._scales], network.flat.device)
        columns = table.T[..., None, None].unbind()
        self._unit, self._level, self.gain, self._low, self._high = columns

    def __call__(self, observations: Tensor, *, frozen: bool = False) -> Tensor:
        """Shape (M, B, A), in units of reward."""
        return self._level + self.gain * self.network(observations, frozen=frozen)

    def backup(self, batch: Batch, next_actions: Tensor) -> Tensor:
        """r + γ Q_target(s′, a′), shape (M, B). As in `pevi`, it is clipped to the value range."""
        outputs = at(self._target(batch.next_observations, frozen=True), next_actions)[..., None]
        onward = (self._level + self.gain * outputs).clamp(self._low, self._high)[..., 0]
        live = self._runs[0].gamma * (1 - batch.terminals)
        return batch.rewards / self._unit[..., 0] + live * onward

    def refresh_target(self) -> None:
        self._target.move_toward(self.network, self._target_rate)

    def policy(self, member: int, allowed: Scores | None = None) -> Policy:
        """Greedy, among the `allowed` actions, with Q back in the data's own units."""
        network, data = self.network.member(member), self._runs[member].data
        unit, level, gain, _, _ = self._scales[member]

        def q(observations: Array) -> Array:
            return np.asarray(unit * (level + gain * network.predict(observations)))

        def scores(observations: Array) -> Array:
            values = q(observations)
            return values if allowed is None else np.where(allowed(observations), values, -np.inf)

        policy = GreedyPolicy(data.observation_space, scores, q)
        policy.value_estimate = float(scores(data.initial_observations).max(axis=1).mean())
        return policy
