"""A task made of the user's own log, and a Gymnasium environment to score policies in."""

from contextlib import closing
from typing import Any

import gymnasium

from .dataset import Dataset, sample_episodes
from .errors import InputError
from .policy import Mixture, Policy
from .readers import load_dataset
from .simulator import Simulator
from .streams import stream
from .task import Evaluation, Task
from .types import Count, Discount, Finite


class LoggedTask(Task):
    behaviors = ("logged",)
    default_behavior = "logged"

    def __init__(
        self,
        name: str,
        data: Dataset,
        simulator: Simulator,
        gamma: float,
        episodes: int,
        reference: tuple[float, float] | None,
    ) -> None:
        self.name = name
        self.data = data
        self.simulator = simulator
        self.gamma = gamma
        self.episodes = episodes
        self.default_size = len(data)
        self._reference = reference

    @property
    def reference(self) -> tuple[float, float] | None:
        return self._reference

    def levels(self, size: int | None, behavior: str | None) -> tuple[int, str]:
        if size is not None and size > len(self.data):
            raise InputError(f"{self.name}: size is {size}, but the log has {len(self.data)}")
        return super().levels(size, behavior)

    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        return self.simulator.evaluate(
            policy, self.gamma, self.episodes, stream(seed, "evaluation")
        )

    def behavior_return(self, behavior: str) -> float:
        return self.data.mean_return

    def make_env(self) -> gymnasium.Env[Any, Any]:
        return self.simulator.make_env()

    def _collect(self, size: int, behavior: str, seed: int) -> Dataset:
        if size == len(self.data):
            return self.data
        return sample_episodes(self.data, size, stream(seed, "data"))


def logged_task(
    name: str,
    *,
    data: str,
    env: str,
    max_episode_steps: Count | None = None,
    gamma: Discount = 0.99,
    episodes: Count = 20,
    reference: tuple[Finite, Finite] | None = None,
    reward_range: tuple[Finite, Finite] | None = None,
    can_terminate: bool | None = None,
    terminals_end_episodes: bool | None = None,
) -> LoggedTask:
    if reference is not None and reference[0] >= reference[1]:
        raise InputError(f"reference must be [uniform return, higher return], not {reference}")
    simulator = Simulator(env, max_episode_steps)
    described = describe_env(simulator)
    if described["max_episode_steps"] is None:
        raise InputError(f"{env} has no step limit, so set max_episode_steps")
    log = load_dataset(
        data,
        **described,
        reward_range=reward_range,
        can_terminate=can_terminate,
        terminals_end_episodes=terminals_end_episodes,
    )
    return LoggedTask(name, log, simulator, gamma, episodes, reference)


def describe_env(simulator: Simulator) -> dict[str, Any]:
    """What an environment declares about its logs, as arguments of `load_dataset`."""
    with closing(simulator.make_env()) as env:
        return {
            "observation_space": env.observation_space,
            "action_space": env.action_space,
            "max_episode_steps": env.spec.max_episode_steps if env.spec else None,
        }
