"""An exact task that agents see through vectors, so that networks too are held to the truth."""

import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.spatial import KDTree

from ..coverage.levels import Level
from ..data.dataset import Dataset
from ..errors import InputError
from ..policy import Mixture, Policy, TablePolicy, members_of, scored_probs
from ..simulator import Evaluation
from ..streams import stream
from ..types import Array
from .exact import ExactTask
from .task import Task

_RANDOM_WIDTH = 8  # of the coordinates that are drawn for a task that has none
_ROWS_AT_ONCE = 4096


class VectorTask(Task):
    """Each state has a fixed set of vectors, its views, and shows a random one at each visit.

    A policy's probabilities, averaged over each state's views, are a table whose value is solved.
    No two states share a view, so the optimal value is the finite task's.
    """

    def __init__(self, finite: ExactTask, *, noise: float, distractors: int, views: int) -> None:
        self.finite, self.name, self.gamma = finite, finite.name, finite.gamma
        self.behaviors, self.default_behavior = finite.behaviors, finite.default_behavior
        self.default_size, self.discounted = finite.default_size, finite.discounted
        self.value_range = finite.value_range
        #: Shape (states, views, width).
        self.views = _views(finite, noise, distractors, views)
        self._space = Box(-np.inf, np.inf, self.views.shape[2:])

    @property
    def reference(self) -> tuple[float, float]:
        return self.finite.reference

    @property
    def discounted_reference(self) -> tuple[float, float]:
        return self.finite.discounted_reference

    @property
    def optimal_visits(self) -> Array:
        return self.finite.optimal_visits

    @property
    def scoring_digest(self) -> str:
        return self.finite.scoring_digest + hashlib.sha256(self.views.tobytes()).hexdigest()

    def behavior_return(self, behavior: str) -> float:
        return self.finite.behavior_return(behavior)

    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        tables = [TablePolicy(self._table(member)) for member in members_of(policy)]
        return self.finite.evaluate(Mixture(tables))

    def value_from(self, policy: Policy | Mixture, starts: Array) -> float:
        """The first action is the one for the very view that was shown."""
        mdp, values = self.finite.mdp, []
        for member in members_of(policy):
            q = mdp.backup(mdp.values(self._table(member), self.gamma), self.gamma)
            values.append((self._probs(member, starts) * q[self.states_of(starts)]).sum(axis=1))
        return float(np.mean(values))

    def coverage(self, data: Dataset) -> dict[str, float]:
        """The coverage of the states behind the vectors."""
        numbered = self.states_of(data.observations)
        space = Discrete(len(self.views))
        return self.finite.coverage(replace(data, observations=numbered, observation_space=space))

    def states_of(self, observations: Array) -> Array:
        """The number of the state that shows each vector. It must not be a terminal one."""
        rows = np.ascontiguousarray(observations, dtype=np.float32)
        try:
            return np.array([self._state_by_view[row.tobytes()] for row in rows])
        except KeyError as error:
            raise InputError(f"some observations are not among {self.name}'s vectors") from error

    def make_env(self) -> gymnasium.Env[Any, Any]:
        env = self.finite.make_env()

        def view_of(state: int) -> Array:
            return np.array(self.views[state, env.np_random.integers(self.views.shape[1])])

        return gymnasium.wrappers.TransformObservation(env, view_of, self._space)

    def dataset_at(self, level: Level, seed: int) -> Dataset:
        return self._collect(level, seed)

    def _collect(self, level: Level, seed: int) -> Dataset:
        """The finite task's rows, sweeps and all. A row's s′ is the very vector that comes next."""
        data, count = self.finite.dataset_at(level, seed), self.views.shape[1]

        def drawn(states: Array, purpose: str) -> Array:
            draws = stream(seed, "views", level.behavior, purpose).random(len(states))
            return np.asarray(self.views[states, (draws * count).astype(int)])

        seen, arrivals = drawn(data.observations, "s"), drawn(data.next_observations, "next")
        follows = np.flatnonzero((np.diff(data.episode_ids) == 0) & ~data.timeouts[:-1])
        seen[follows + 1] = arrivals[follows]
        starts = drawn(data.initial_observations, "start")
        firsts = np.flatnonzero(np.diff(data.episode_ids, prepend=-1))
        logged = data.observations[firsts] == data.initial_observations
        if level.sampling == "episodes":
            starts[logged] = seen[firsts[logged]]
        return replace(
            data,
            observations=seen,
            next_observations=arrivals,
            initial_observations=starts,
            observation_space=self._space,
            features=None,
            behavior_probs=None,
        )

    @cached_property
    def _state_by_view(self) -> dict[bytes, int]:
        live = np.flatnonzero(~self.finite.mdp.terminal)
        return {view.tobytes(): int(state) for state in live for view in self.views[state]}

    def _table(self, policy: Policy) -> Array:
        states, views, width = self.views.shape
        probs = self._probs(policy, self.views.reshape(-1, width))
        return np.asarray(probs.reshape(states, views, -1).mean(axis=1))

    def _probs(self, policy: Policy, observations: Array) -> Array:
        parts = np.array_split(observations, 1 + len(observations) // _ROWS_AT_ONCE)
        actions = self.finite.mdp.actions
        return np.concatenate([scored_probs(policy, part, actions) for part in parts])


def _views(task: ExactTask, noise: float, distractors: int, views: int) -> Array:
    """Coordinates that are moved by `noise` gaps between neighbours, and columns of pure noise."""
    rng, states = stream(0, "views", task.stream_name or task.name), task.mdp.states
    random = rng.standard_normal((states, _RANDOM_WIDTH))
    centres = random if task.coordinates is None else task.coordinates
    live = centres[~task.mdp.terminal].astype(np.float32)
    gaps = np.asarray(KDTree(live).query(live, k=2)[0])[:, 1]
    if gaps.min() == 0:
        raise InputError("two states have the same coordinates, so no policy could tell them apart")
    gap, width = float(np.median(gaps)) if len(live) > 1 else 1.0, centres.shape[1]
    moves = noise * gap / np.sqrt(width) * rng.standard_normal((states, views, width))
    irrelevant = gap * rng.standard_normal((distractors, states, views)).transpose(1, 2, 0)
    return np.concatenate([centres[:, None] + moves, irrelevant], axis=2).astype(np.float32)
