"""Where a log comes from, and what is known about it before any row is read."""

from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space
from numpy.typing import ArrayLike

from ..data import columns
from ..data.dataset import Dataset
from ..data.own_actions import choice_space, numbered_space
from ..errors import InputError, naming
from ..policy import Policy
from ..simulator import Simulator
from ..streams import stream
from ..types import Array
from . import d4rl
from .assembly import dataset_from
from .layouts import read_file

_RANDOM_ROWS = 100_000


class Source(ABC):
    #: What results call it.
    name: str
    #: What error messages call it, which is usually its path.
    place: str
    #: The returns that score 0 and 100.
    reference: tuple[float, float] | None = None

    def load(self, **declared: Any) -> Dataset:
        with naming(self.place):
            return dataset_from(self.arguments(), declared)

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Its rows and facts, for `Dataset.from_arrays`."""

    def simulator(self, *, trusted: bool = False) -> Simulator:
        """The environment that it was recorded in."""
        raise InputError(f"{self.place} names no environment. Set env to a Gymnasium id")

    def as_stored(self, named: Simulator, *, trusted: bool = False) -> Simulator:
        """The environment that the user has named, set up as the source says that it was."""
        return named


@dataclass
class FileSource(Source):
    path: Path

    def __post_init__(self) -> None:
        self.name, self.place = self.path.stem, str(self.path)

    def arguments(self) -> dict[str, Any]:
        return read_file(self.path)


@dataclass
class RandomPlay(Source):
    """A log of uniformly random actions, which is the same every time."""

    played: Simulator

    def __post_init__(self) -> None:
        self.name = self.place = self.played.env_id.rpartition(":")[2]

    def arguments(self) -> dict[str, Any]:
        with closing(self.played.make_env()) as env:
            policy = _Uniform(env.action_space)
        return self.played.collect(policy, _RANDOM_ROWS, stream(0, "random play"))

    def simulator(self, *, trusted: bool = False) -> Simulator:
        return self.played


class _Uniform(Policy):
    sampled = True

    def __init__(self, actions: Space[Any]) -> None:
        self._actions, self._own = choice_space(actions), numbered_space(actions)[1]
        if isinstance(self._actions, Box) and not self._actions.is_bounded():
            raise InputError("its actions have no bounds to draw between, so give it data")

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        assert rng is not None
        space, rows = self._actions, len(np.asarray(observations))
        if isinstance(space, Box):
            return rng.uniform(space.low, space.high, (rows, *space.shape)).astype(np.float32)
        numbers = rng.integers(space.n, size=rows)
        return np.asarray(numbers if self._own is None else self._own[numbers])


@dataclass
class D4RLSource(Source):
    """The official file or, with a `path`, the user's own copy or subset of it."""

    entry: d4rl.Entry
    path: Path | None = None

    def __post_init__(self) -> None:
        self.name, self.reference = self.entry.name, self.entry.reference
        self.place = str(self.path or self.entry.cached_file)

    def load(self, **declared: Any) -> Dataset:
        if self.path is not None:
            return super().load(**declared)
        if not self.entry.cached_file.exists():
            self.entry.download(check=read_file)
        data = super().load(**declared)
        return replace(data, warnings=data.warnings + self.entry.checksum_warnings())

    def arguments(self) -> dict[str, Any]:
        stored = read_file(self.path or self.entry.cached_file)
        known: dict[str, Any] = {"max_episode_steps": self.entry.step_limit}
        if "maze" in self.name:  # a maze flags each step at its goal, and goes on
            known["terminals_end_episodes"] = False
        if self.entry.has_unit_actions:
            width = columns.numbers("actions", stored["actions"])[0].size
            known["action_space"] = Box(-1, 1, (width,), np.float32)
        return known | stored

    def simulator(self, *, trusted: bool = False) -> Simulator:
        if self.entry.env_id is None:
            raise InputError(
                f"pessibench has no simulator for {self.name}: of D4RL's environments it has "
                "Hopper, HalfCheetah and Walker2d. The data loads, but to score policies, set "
                "env to the Gymnasium id of your own"
            )
        return Simulator(self.entry.env_id)
