"""What discrete CQL and BCQ share: a Q-network with a target."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.policy import Policy
from ....envs.types import Array
from ...agent import Run
from ...policies import GreedyPolicy, Scores
from ..training.config import Plan
from ..training.replay import Batch
from .module import Part
from .networks import Network
from .values import ValueScale


def at(values: Tensor, actions: Tensor) -> Tensor:
    """values (…, A) at actions (…)."""
    return values.gather(-1, actions[..., None])[..., 0]


class QFunction(Part):
    def __init__(self, network: Network, runs: Sequence[Run], plan: Plan) -> None:
        self.network = network
        self.scale = ValueScale(runs, plan)
        self._target = network.clone()
        self._target_rate = plan.target_rate

    def __call__(self, observations: Tensor, *, frozen: bool = False) -> Tensor:
        """Shape (M, B, A), in units of reward."""
        outputs = self.network(observations, frozen=frozen)
        return self.scale.level[..., None] + self.scale.gain[..., None] * outputs

    def backup(self, batch: Batch, next_actions: Tensor) -> Tensor:
        """r + γ Q_target(s′, a′), shape (M, B)."""
        outputs = at(self._target(batch.next_observations, frozen=True), next_actions)
        return self.scale.backup(batch, self.scale(outputs))

    def refresh_target(self) -> None:
        self._target.move_toward(self.network, self._target_rate)

    def policy(self, member: int, data: Dataset, allowed: Scores | None = None) -> Policy:
        """Greedy, among the `allowed` actions, with Q back in the data's own units."""
        q = in_reward_units(self.network.member(member), self.scale.member(member))

        def scores(observations: Array) -> Array:
            values = q(observations)
            return values if allowed is None else np.where(allowed(observations), values, -np.inf)

        policy = GreedyPolicy(data.observation_space, scores, q)
        policy.value_estimate = float(scores(data.initial_observations).max(axis=1).mean())
        return policy


def in_reward_units(network: Network, scale: ValueScale) -> Scores:
    """One member's Q, in double precision, so that the level doesn't round small gaps away."""
    unit, level, gain = scale.unit.item(), scale.level.item(), scale.gain.item()
    return lambda observations: unit * (level + gain * network.predict(observations))
