"""A task made of a log, and a Gymnasium environment to score policies in."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import StrictBool

from . import d4rl
from .dataset import Dataset, sample_episodes
from .errors import InputError, unknown
from .loading import locate
from .simulator import SimulatedTask, Simulator
from .sources import D4RLSource, Source
from .streams import stream
from .types import Count, Discount, Finite

_LOGGED = "logged"
_D4RL_EPISODES, _EPISODES = 10, 20
# Logs drop a row or a few at a timeout, so an episode this near the limit counts as whole.
_NEARLY_WHOLE = 0.9


@dataclass(kw_only=True, eq=False)
class LoggedTask(SimulatedTask):
    log: Dataset = field()  # a bare annotation would inherit None as its default
    step_limit: int
    known_reference: tuple[float, float] | None

    behaviors = (_LOGGED,)
    default_behavior = _LOGGED

    def __post_init__(self) -> None:
        self.default_size = len(self.log)

    @property
    def reference(self) -> tuple[float, float] | None:
        return self.known_reference

    def levels(self, size: int | None, behavior: str | None) -> tuple[int, str]:
        if size is not None and size > len(self.log):
            raise InputError(f"{self.name}: size is {size}, but the log has {len(self.log)}")
        return super().levels(size, behavior)

    def behavior_return(self, behavior: str) -> float:
        """The mean over whole episodes, if there are any. Fragments would pull it toward 0."""
        ids, count = self.log.episode_ids, self.log.episodes
        whole = np.bincount(ids, minlength=count) >= _NEARLY_WHOLE * self.step_limit
        whole[ids[self.log.terminals]] = True
        return float(self.log.episode_returns[whole if whole.any() else ...].mean())

    def _collect(self, size: int, behavior: str, seed: int) -> Dataset:
        if size == len(self.log):
            return self.log
        return sample_episodes(self.log, size, stream(seed, "data"))


@dataclass(frozen=True, kw_only=True)
class UnreadLog:
    """A LoggedTask whose rows have not been read or fetched yet."""

    name: str
    source: Source
    simulator: Simulator
    gamma: float
    episodes: int
    reference: tuple[float, float] | None
    declared: dict[str, Any]

    def levels(self, size: int | None, behavior: str | None) -> tuple[int | None, str]:
        if behavior not in (None, _LOGGED):
            raise InputError(f"{self.name}: {unknown('behavior', str(behavior), [_LOGGED])}")
        return size, _LOGGED

    def read(self) -> LoggedTask:
        log = self.source.load(**self.declared)
        _ = log.content_hash  # worked out once here, and not again in every job
        return LoggedTask(
            name=self.name,
            gamma=self.gamma,
            simulator=self.simulator,
            episodes=self.episodes,
            log=log,
            step_limit=self.declared["max_episode_steps"],
            known_reference=self.reference,
        )


def unread_log(
    name: str | None,
    folder: Path,
    *,
    data: str,
    env: str | None = None,
    trust_env: StrictBool = False,
    max_episode_steps: Count | None = None,
    gamma: Discount = 0.99,
    episodes: Count | None = None,
    reference: tuple[Finite, Finite] | None = None,
    reward_range: tuple[Finite, Finite] | None = None,
    can_terminate: bool | None = None,
    terminals_end_episodes: bool | None = None,
) -> UnreadLog:
    if reference is not None and reference[0] >= reference[1]:
        raise InputError(f"reference must be [uniform return, higher return], not {reference}")
    source = locate(data, folder)
    scored_as = D4RLSource(d4rl.ENTRIES[env]) if env in d4rl.ENTRIES else source
    simulator = source.simulator(trusted=trust_env) if env is None else named_simulator(env)
    if max_episode_steps is not None:
        simulator = replace(simulator, max_episode_steps=max_episode_steps)
    declared = describe_env(simulator)
    if declared["max_episode_steps"] is None:
        raise InputError(f"{simulator.env_id} has no step limit, so set max_episode_steps")
    return UnreadLog(
        name=name or source.name,
        source=source,
        simulator=simulator,
        gamma=gamma,
        episodes=episodes or (_D4RL_EPISODES if isinstance(scored_as, D4RLSource) else _EPISODES),
        reference=reference or scored_as.reference,
        declared={
            **declared,
            "reward_range": reward_range,
            "can_terminate": can_terminate,
            "terminals_end_episodes": terminals_end_episodes,
        },
    )


def named_simulator(env: str, max_episode_steps: int | None = None) -> Simulator:
    """A Gymnasium id's environment, or the body that a D4RL name was recorded with."""
    env_id = D4RLSource(d4rl.ENTRIES[env]).simulator().env_id if env in d4rl.ENTRIES else env
    return Simulator(env_id, max_episode_steps)


def describe_env(simulator: Simulator) -> dict[str, Any]:
    """What an environment declares about its logs, as arguments of `load_dataset`."""
    with closing(simulator.make_env()) as env:
        return {
            "observation_space": env.observation_space,
            "action_space": env.action_space,
            "max_episode_steps": env.spec.max_episode_steps if env.spec else None,
        }
