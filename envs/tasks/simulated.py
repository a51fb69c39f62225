"""A task in which a policy is scored by playing it."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np

from ..policy import Mixture, Policy
from ..simulator import Evaluation, Simulator
from ..streams import stream
from .task import Task

_GLANCE_EPISODES = 3


@dataclass(kw_only=True, eq=False)
class SimulatedTask(Task):
    """A task in which a policy's value is sampled."""

    name: str
    gamma: float
    simulator: Simulator
    episodes: int

    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        return self._played(policy, self.episodes, stream(seed, "evaluation"))

    def glance(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        return self._played(policy, min(self.episodes, _GLANCE_EPISODES), stream(seed, "curve"))

    @property
    def scoring_digest(self) -> str:
        return repr((super().scoring_digest, self.simulator, self.episodes))

    def make_env(self) -> gymnasium.Env[Any, Any]:
        return self.simulator.make_env()

    def _played(
        self, policy: Policy | Mixture, episodes: int, rng: np.random.Generator
    ) -> Evaluation:
        found = self.simulator.evaluate(policy, self.gamma, episodes, rng)
        return replace(found, episode_return=found.true_value) if self.discounted else found
