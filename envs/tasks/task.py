"""A task makes datasets, and scores the policies learnt from them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Literal

import gymnasium
import numpy as np
from pydantic import BaseModel, ValidationError

from ..coverage.levels import Level, checked_level
from ..coverage.measures import ESTIMATED_MEASURE, estimated_width
from ..coverage.removals import BEST_SHARE, kept_rows
from ..coverage.sweeps import described, part_sizes
from ..data.dataset import Dataset
from ..data.subsets import best_rows, first_episodes, joined, subset
from ..errors import InputError, explain, unknown
from ..policy import Mixture, Policy
from ..simulator import Evaluation
from ..types import Array, Count, Discount

#: The behaviours of an exact task, from uniform to narrow.
BEHAVIORS = (
    "random",
    "soft-30",
    "medium-broad",
    "expert-broad",
    "soft-70",
    "stitch",
    "medium",
    "expert",
)
#: Those and the bodies' own, in the order in which figures show them.
BY_BREADTH = ("random", "medium-replay", *BEHAVIORS[1:-2], "medium-expert", *BEHAVIORS[-2:])
#: The chance of a uniform action, in those that otherwise follow one choice of actions.
EXPLORATION = {
    "random": 1.0,
    "medium-broad": 0.5,
    "expert-broad": 0.5,
    "stitch": 0.05,
    "medium": 0.05,
    "expert": 0.05,
}
MAX_TRANSITIONS = 100_000_000
_GUIDE_ROWS, _POOL_FACTORS = 5000, (1, 2, 4, 16, 64)
_MOST_GROWTH = 20
Score = Literal["return", "discounted"]
_GOOD_ROWS, _GOOD_SEED = 2000, 2**40


def normalised(episode_return: float | None, reference: tuple[float, float] | None) -> float | None:
    """A return as a score, where the two `reference` returns score 0 and 100."""
    if episode_return is None or reference is None:
        return None
    uniform, best = reference
    return 100 * (episode_return - uniform) / (best - uniform)


class _Options(BaseModel):
    gamma: Discount
    max_episode_steps: Count | None
    score: Score | None
    episodes: Count = 1


def checked_options(**options: Any) -> None:
    """Refuse bad values of the options that a user's own task takes."""
    try:
        _Options(**options)
    except ValidationError as error:
        raise explain(error, "task", _Options.model_fields) from error


class Task(ABC):
    """A problem: it makes datasets at any level of coverage, and scores policies."""

    #: The name in the results, with a version that changes whenever results would.
    name: str
    #: What its random streams are named after, if not `name`.
    stream_name: str | None = None
    #: The discount that agents are given.
    gamma: float
    #: The names of the policies that can collect data.
    behaviors: tuple[str, ...]
    #: The behaviour of a dataset for which none is named.
    default_behavior: str
    #: The number of transitions in a dataset for which no size is given.
    default_size: int
    #: The whole log, in a task that is made of one.
    log: Dataset | None = None
    #: Whether policies are scored by their discounted value, and not by an episode's return.
    discounted: bool = False
    #: Bounds on discounted values that its datasets declare, if tighter than the rewards imply.
    value_range: tuple[float, float] | None = None

    def dataset(
        self, *, size: int | None = None, behavior: str | None = None, seed: int = 0, **sweeps: Any
    ) -> Dataset:
        """Collect a dataset. For one seed and behaviour, a smaller one is part of a larger one.

        Args:
            size: The number of transitions, by default `default_size`.
            behavior: One of `behaviors`, by default `default_behavior`.
            seed: The same seed gives the same data.
            **sweeps: `sampling`, and what else `subsample` takes, such as `trajectories`.
        """
        return self.dataset_at(self.level(size, behavior, sweeps), seed)

    def level(self, size: int | None, behavior: str | None, sweeps: dict[str, Any]) -> Level:
        """A checked level, with the task's own size and behaviour where those are None."""
        if size is not None and not 1 <= size <= MAX_TRANSITIONS:
            raise InputError(f"{self.name}: size must be from 1 to {MAX_TRANSITIONS:,}, not {size}")
        size = size or (0 if "trajectories" in sweeps else self.default_size)
        behavior = self.default_behavior if behavior is None else behavior
        if behavior not in self.behaviors:
            raise InputError(f"{self.name}: {unknown('behavior', behavior, self.behaviors)}")
        level = checked_level(self.name, size, behavior, sweeps)
        if level.sampling != "episodes" and self.optimal_visits is None:
            raise InputError(f"{self.name}: only exact tasks can sample independently")
        if level.expert_share and "expert" not in self.behaviors:
            raise InputError(f"{self.name}: expert_share needs a behavior called 'expert'")
        return level

    def dataset_at(self, level: Level, seed: int) -> Dataset:
        """The dataset at one level. More is collected to replace the rows that sweeps remove."""
        if level.trajectories:
            return self._trajectories(level, seed)
        if level.is_plain:
            return self._collect(level, seed)
        guide = self._collect(level._replace(size=max(self.default_size, _GUIDE_ROWS)), seed)
        own, experts = part_sizes(level)
        # The experts have a stream of their own, and their best episodes are what is being added.
        of_experts = level._replace(size=experts, behavior="expert", drop_best=0.0)
        parts = ((level._replace(size=own), seed), (of_experts, -1 - seed))
        return joined([self._filtered(part, s, guide, seed) for part, s in parts if part.size])

    def level_return(self, level: Level) -> float:
        """The behaviour's return and the expert's, weighted by their shares of the rows."""
        shares = ((level.behavior, 1 - level.expert_share), ("expert", level.expert_share))
        return sum(share * self.behavior_return(name) for name, share in shares if share)

    def coverage(self, data: Dataset) -> dict[str, float]:
        """Measures of how well `data` covers a good policy, by their columns in runs.csv."""
        return {ESTIMATED_MEASURE: estimated_width(data, self._good_rows)}

    def declare_value_range(self, low: float, high: float) -> None:
        """Give agents these bounds on every discounted value. An exact task checks them."""
        if not low < high:
            raise InputError(f"value_range must be [lowest, highest], not {[low, high]}")
        self.value_range = low, high

    def value_from(self, policy: Policy | Mixture, starts: Array) -> float | None:
        """The exact discounted value, averaged over `starts`, if the task knows it."""
        return None

    @property
    def optimal_visits(self) -> Array | None:
        """The optimal policy's discounted visits to each pair (S, A), if the task knows them."""
        return None

    @property
    def discounted_reference(self) -> tuple[float, float] | None:
        """The discounted values of the uniform and the optimal policy, if the task knows them."""
        return None

    @property
    def scoring_digest(self) -> str:
        """Changes with anything that decides a policy's result, other than the code."""
        return repr((self.gamma, self.discounted))

    @cached_property
    def _good_rows(self) -> Dataset:
        """The expert's rows or, with no expert, the best episodes of the default behaviour."""
        if "expert" in self.behaviors:
            return self.dataset(size=_GOOD_ROWS, behavior="expert", seed=_GOOD_SEED)
        data = self.dataset(size=round(_GOOD_ROWS / BEST_SHARE), seed=_GOOD_SEED)
        return subset(data, np.flatnonzero(best_rows(data, BEST_SHARE)))

    def _trajectories(self, level: Level, seed: int) -> Dataset:
        """The first episodes of a dataset that is large enough to hold them whole."""
        size, wanted = level.trajectories + 1, level.trajectories
        while size <= MAX_TRANSITIONS:
            data = self.dataset_at(level._replace(size=size, trajectories=0), seed)
            if data.episodes > wanted:
                return first_episodes(data, np.arange(len(data)), wanted)
            size = round(size * min(1.2 * (wanted + 1) / data.episodes, _MOST_GROWTH)) + 1
        raise InputError(f"{self.name}: {wanted:,} trajectories pass {MAX_TRANSITIONS:,} rows")

    def _filtered(self, level: Level, source_seed: int, guide: Dataset, seed: int) -> Dataset:
        visits = None if self.optimal_visits is None else self.optimal_visits.sum(axis=1)
        for factor in _POOL_FACTORS:
            size = min(factor * level.size + _GUIDE_ROWS, MAX_TRANSITIONS)
            pool = self._collect(level._replace(size=size), source_seed)
            whole = pool.episode_ids < pool.episode_ids[-1]  # the last was cut short
            rows = np.flatnonzero(whole & kept_rows(pool, guide, level, seed, visits))
            if len(rows) >= level.size:
                return subset(pool, rows[: level.size])
        raise InputError(f"{self.name}: {described(level)} leaves almost no data")

    def score(self, episode_return: float) -> float | None:
        """0 for the uniform policy and 100 for the optimal or reference one, if those are known."""
        return normalised(episode_return, self.reference)

    @property
    @abstractmethod
    def reference(self) -> tuple[float, float] | None:
        """The returns that score 0 and 100."""

    @abstractmethod
    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        """What the policy earns. In a simulator, `seed` chooses the episodes."""

    def glance(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        """A cheaper evaluation for learning curves, on other episodes than the score's."""
        return self.evaluate(policy, seed)

    @abstractmethod
    def behavior_return(self, behavior: str) -> float:
        """The expected return of the policy that made the data."""

    @abstractmethod
    def make_env(self) -> gymnasium.Env[Any, Any]:
        """The task as a new Gymnasium environment."""

    @abstractmethod
    def _collect(self, level: Level, seed: int) -> Dataset:
        """Data at the level's size, behaviour and sampling, before any sweep removes rows."""
