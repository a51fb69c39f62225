"""CartPole, Acrobot and Pendulum, with data from our own controllers."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from ..coverage.levels import Level
from ..data.dataset import Dataset
from ..policy import DiscretePolicy, Policy
from ..streams import stream
from ..types import Array, Count, Discount, Space
from .registry import built_in
from .simulator import SimulatedTask, Simulator
from .task import EXPLORATION

Controller = Callable[[Array], Array]
_REFERENCE_EPISODES = 100
_JITTER = 0.05  # of the action range, so that logged actions have a density


class _Exploring(DiscretePolicy):
    sampled = True

    def __init__(self, controller: Controller, actions: int, exploration: float) -> None:
        self.controller = controller
        self.choices = (1 - exploration) * np.eye(actions) + exploration / actions

    def probs(self, observations: ArrayLike) -> Array:
        return np.asarray(self.choices[self.controller(np.asarray(observations))])


class _Jittering(Policy):
    sampled = True

    def __init__(self, controller: Controller, actions: Box, exploration: float) -> None:
        self.controller, self.exploration = controller, exploration
        self.low, self.high = actions.low, actions.high

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        actions = self.controller(np.asarray(observations)).clip(self.low, self.high)
        if rng is not None and self.exploration:
            near = rng.normal(actions, _JITTER * (self.high - self.low)).clip(self.low, self.high)
            anywhere = rng.uniform(self.low, self.high, actions.shape)
            actions = np.where(rng.random((len(actions), 1)) < self.exploration, anywhere, near)
        return actions.astype(np.float32)


@dataclass(kw_only=True, eq=False)
class ControlTask(SimulatedTask):
    """A Gymnasium environment, with a flawed and an expert controller to collect its data."""

    actions: Space
    reward_range: tuple[float, float]
    can_terminate: bool = True
    medium: Controller
    expert: Controller

    behaviors = tuple(behavior for behavior in EXPLORATION if behavior != "stitch")
    default_behavior = "medium-broad"
    default_size = 10_000

    @cached_property
    def reference(self) -> tuple[float, float]:
        return self.behavior_return("random"), self._mean_return(self._following(self.expert, 0.0))

    def behavior_return(self, behavior: str) -> float:
        return self._mean_return(self._behavior(behavior))

    def _mean_return(self, policy: Policy) -> float:
        rng = stream(0, "reference")
        return self.simulator.evaluate(policy, self.gamma, _REFERENCE_EPISODES, rng).episode_return

    def _behavior(self, behavior: str) -> Policy:
        controller = self.medium if behavior.startswith("medium") else self.expert
        return self._following(controller, EXPLORATION[behavior])

    def _following(self, controller: Controller, exploration: float) -> Policy:
        if isinstance(self.actions, Box):
            return _Jittering(controller, self.actions, exploration)
        return _Exploring(controller, int(self.actions.n), exploration)

    def _collect(self, level: Level, seed: int) -> Dataset:
        size, behavior = level.size, level.behavior
        rng = stream(seed, "data", self.simulator.env_id, behavior)
        with closing(self.make_env()) as env:
            return Dataset.from_arrays(
                **self.simulator.collect(self._behavior(behavior), size, rng),
                observation_space=env.observation_space,
                action_space=env.action_space,
                reward_range=self.reward_range,
                can_terminate=self.can_terminate,
                max_episode_steps=env.spec.max_episode_steps if env.spec else None,
            )


@built_in("cartpole", version=1)
def cartpole(name: str, *, gamma: Discount = 0.99, episodes: Count = 20) -> ControlTask:
    """Gymnasium's CartPole-v1. A policy's return is the mean of `episodes` episodes."""
    return ControlTask(
        name=name,
        gamma=gamma,
        simulator=Simulator("CartPole-v1"),
        actions=Discrete(2),
        reward_range=(1.0, 1.0),
        medium=_balance_and_drift,
        expert=_balance_and_centre,
        episodes=episodes,
    )


@built_in("acrobot", version=1)
def acrobot(name: str, *, gamma: Discount = 0.99, episodes: Count = 20) -> ControlTask:
    """Gymnasium's Acrobot-v1. A policy's return is the mean of `episodes` episodes."""
    return ControlTask(
        name=name,
        gamma=gamma,
        simulator=Simulator("Acrobot-v1"),
        actions=Discrete(3),
        reward_range=(-1.0, 0.0),
        medium=_pump_one_way,
        expert=_pump_both_ways,
        episodes=episodes,
    )


@built_in("pendulum", version=1)
def pendulum(name: str, *, gamma: Discount = 0.99, episodes: Count = 20) -> ControlTask:
    """Gymnasium's Pendulum-v1. A policy's return is the mean of `episodes` episodes."""
    return ControlTask(
        name=name,
        gamma=gamma,
        simulator=Simulator("Pendulum-v1"),
        actions=Box(-2, 2, (1,)),
        reward_range=(-(np.pi**2 + 0.1 * 8**2 + 0.001 * 2**2), 0.0),
        can_terminate=False,
        medium=_swing_and_overshoot,
        expert=_swing_and_catch,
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


def _swing_and_catch(observations: Array) -> Array:
    """Reach the energy of standing upright, and balance once near the top."""
    cosine, sine, speed = observations.T
    balance = -10 * np.arctan2(sine, cosine) - 2 * speed
    return np.where(cosine > 0.85, balance, _torque_toward(0.0, observations))[:, None]


def _swing_and_overshoot(observations: Array) -> Array:
    """Keep a little too much energy, and so pass slowly over the top without stopping."""
    return _torque_toward(0.2, observations)[:, None]


def _torque_toward(energy: float, observations: Array) -> Array:
    """Energy is counted from standing upright at rest."""
    cosine, _, speed = observations.T
    return np.asarray((energy - speed**2 / 2 - 15 * (cosine - 1)) * np.copysign(1, speed))
