"""A task makes datasets, and scores the policies learnt from them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import gymnasium

from .dataset import Dataset
from .errors import InputError, unknown
from .policy import Mixture, Policy

#: The behaviour sweep from uniform to narrow, with each level's chance of a uniform action.
EXPLORATION = {
    "random": 1.0,
    "medium-broad": 0.5,
    "expert-broad": 0.5,
    "stitch": 0.05,
    "medium": 0.05,
    "expert": 0.05,
}
MAX_TRANSITIONS = 100_000_000


@dataclass(frozen=True)
class Evaluation:
    #: Undiscounted, or the discounted value in a task that never ends.
    episode_return: float
    #: Discounted, from the start distribution.
    true_value: float


def normalised(episode_return: float | None, reference: tuple[float, float] | None) -> float | None:
    if episode_return is None or reference is None:
        return None
    uniform, best = reference
    return 100 * (episode_return - uniform) / (best - uniform)


class Task(ABC):
    #: With a version, which changes whenever results would.
    name: str
    gamma: float
    behaviors: tuple[str, ...]
    default_behavior: str
    default_size: int
    #: The whole log, in a task that is made of one.
    log: Dataset | None = None

    def dataset(
        self, *, size: int | None = None, behavior: str | None = None, seed: int = 0
    ) -> Dataset:
        """`size` transitions of `behavior`. For one seed, smaller sets are part of larger ones."""
        return self._collect(*self.levels(size, behavior), seed)

    def levels(self, size: int | None, behavior: str | None) -> tuple[int, str]:
        """The size and behaviour, checked, with the task's own where they are None."""
        size = self.default_size if size is None else size
        behavior = self.default_behavior if behavior is None else behavior
        if not 1 <= size <= MAX_TRANSITIONS:
            raise InputError(f"{self.name}: size must be from 1 to {MAX_TRANSITIONS:,}, not {size}")
        if behavior not in self.behaviors:
            raise InputError(f"{self.name}: {unknown('behavior', behavior, self.behaviors)}")
        return size, behavior

    def score(self, episode_return: float) -> float | None:
        """0 for the uniform policy and 100 for the optimal or reference one, if those are known."""
        return normalised(episode_return, self.reference)

    @property
    @abstractmethod
    def reference(self) -> tuple[float, float] | None:
        """The returns that score 0 and 100."""

    @abstractmethod
    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation: ...

    def glance(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        """A cheaper evaluation for learning curves, on other episodes than the score's."""
        return self.evaluate(policy, seed)

    @abstractmethod
    def behavior_return(self, behavior: str) -> float:
        """The expected return of the policy that made the data."""

    @abstractmethod
    def make_env(self) -> gymnasium.Env[Any, Any]: ...

    @abstractmethod
    def _collect(self, size: int, behavior: str, seed: int) -> Dataset: ...
