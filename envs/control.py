"""CartPole and Acrobot, with data from hand-written controllers."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from .dataset import Dataset
from .policy import DiscretePolicy, Mixture, Policy
from .simulator import Simulator
from .streams import stream
from .task import EXPLORATION, Evaluation, Task
from .types import Array, Count, Discount

Controller = Callable[[Array], Array]
_REFERENCE_EPISODES = 100


class _Exploring(DiscretePolicy):
    sampled = True

    def __init__(self, controller: Controller, actions: int, exploration: float) -> None:
        self.controller = controller
        self.choices = (1 - exploration) * np.eye(actions) + exploration / actions

    def probs(self, observations: ArrayLike) -> Array:
        return np.asarray(self.choices[self.controller(np.asarray(observations))])


@dataclass(kw_only=True, eq=False)
class ControlTask(Task):
    name: str
    gamma: float
    simulator: Simulator
    actions: int
    reward_range: tuple[float, float]
    medium: Controller
    expert: Controller
    episodes: int

    behaviors = tuple(behavior for behavior in EXPLORATION if behavior != "stitch")
    default_behavior = "medium-broad"
    default_size = 10_000

    @cached_property
    def reference(self) -> tuple[float, float]:
        expert = _Exploring(self.expert, self.actions, 0.0)
        return self.behavior_return("random"), self._mean_return(expert)

    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        return self.simulator.evaluate(
            policy, self.gamma, self.episodes, stream(seed, "evaluation")
        )

    def behavior_return(self, behavior: str) -> float:
        return self._mean_return(self._behavior(behavior))

    def make_env(self) -> gymnasium.Env[Any, Any]:
        return self.simulator.make_env()

    def _mean_return(self, policy: Policy) -> float:
        rng = stream(0, "reference")
        return self.simulator.evaluate(policy, self.gamma, _REFERENCE_EPISODES, rng).episode_return

    def _behavior(self, behavior: str) -> Policy:
        controller = self.medium if behavior.startswith("medium") else self.expert
        return _Exploring(controller, self.actions, EXPLORATION[behavior])

    def _collect(self, size: int, behavior: str, seed: int) -> Dataset:
        rng = stream(seed, "data", self.simulator.env_id, behavior)
        with closing(self.make_env()) as env:
            return Dataset.from_arrays(
                **self.simulator.collect(self._behavior(behavior), size, rng),
                observation_space=env.observation_space,
                action_space=env.action_space,
                reward_range=self.reward_range,
                can_terminate=True,
            )


def cartpole(name: str, *, gamma: Discount = 0.99, episodes: Count = 20) -> ControlTask:
    return ControlTask(
        name=name,
        gamma=gamma,
        simulator=Simulator("CartPole-v1"),
        actions=2,
        reward_range=(1.0, 1.0),
        medium=_balance_and_drift,
        expert=_balance_and_centre,
        episodes=episodes,
    )


def acrobot(name: str, *, gamma: Discount = 0.99, episodes: Count = 20) -> ControlTask:
    return ControlTask(
        name=name,
        gamma=gamma,
        simulator=Simulator("Acrobot-v1"),
        actions=3,
        reward_range=(-1.0, 0.0),
        medium=_pump_one_way,
        expert=_pump_both_ways,
        episodes=episodes,
    )


def _balance_and_centre(observations: Array) -> Array:
    """Push toward the pole's fall, and lean it toward the middle of the track."""
    return np.asarray(observations @ [0.05, 0.15, 1.0, 0.3] > 0, dtype=np.int64)


def _balance_and_drift(observations: Array) -> Array:
    """Hold the pole at a slight lean, and so run off the track."""
    return np.asarray(observations @ [0.0, 0.0, 1.0, 0.3] > 0.08, dtype=np.int64)


def _pump_both_ways(observations: Array) -> Array:
    """Add energy: turn the elbow the way that it swings relative to the shoulder."""
    return np.where(observations[:, 5] - 0.5 * observations[:, 4] > 0, 2, 0)


def _pump_one_way(observations: Array) -> Array:
    """Push only while the elbow swings forward, and rest otherwise."""
    return np.where(observations[:, 5] > 0.5, 2, 1)
