"""Whether an environment's transitions are like the nearest ones in a dataset.

A nearest-neighbour policy plays short episodes, and each of its steps is paired with the nearest
logged transition. That one is paired in turn with its own nearest, its peer. If the dataset came
from this environment, a logged transition is about as far from the step as from its peer.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from ..data.dataset import Dataset
from ..data.own_actions import numbered_actions
from ..policy import Policy
from ..simulator import Simulator, Step
from ..streams import stream
from ..types import Array

_EPISODES, _STEPS = 30, 15
_MIN_ROWS, _MAX_ROWS, _MAX_NUMBERS = 200, 10_000, 500_000
_OTHER_INDEX = 1e3  # the distance to another discrete state or action
_ADJACENT_ROWS = 20  # which are too alike to be peers, within one episode
_NEAR = 1.5  # a step's distance from its transition, at most, in units of the peer's
# A sign test: one error is worse if it is this many times the other, plus this many deviations.
_FACTOR, _TOLERANCE = 3, 0.2
_MIN_WORSE, _MIN_FRACTION_WORSE, _MIN_ODDS = 20, 0.3, 6


class NearestNeighbour(Policy):
    """Takes the action of the nearest transition, in a sample of the dataset."""

    sampled = True

    def __init__(self, data: Dataset, rng: np.random.Generator) -> None:
        size = np.clip(_MAX_NUMBERS // data.observations[0].size, _MIN_ROWS, _MAX_ROWS)
        self.rows = rng.choice(len(data), min(size, len(data)), replace=False)
        self._data, self._rng = data, rng
        self._state_unit = _unit(data.observations[self.rows])
        self._action_unit = _unit(data.actions[self.rows])
        self._states = self.points(data.observations[self.rows])
        self._pairs = self._with_actions(self._states, data.actions[self.rows])

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        rows = self._closest(cdist(self.points(observations), self._states))
        own, actions = self._data.own_actions, self._data.actions[rows]
        return np.asarray(actions if own is None else own[actions])

    def points(self, observations: ArrayLike) -> Array:
        return np.asarray(_table(observations) / self._state_unit)

    def nearest(self, observations: Array, actions: Array, barred: Array | bool = False) -> Array:
        """The row of the nearest state-action pair to each of these."""
        pairs = self._with_actions(self.points(observations), actions)
        return self._closest(np.where(barred, np.inf, cdist(pairs, self._pairs)))

    def _with_actions(self, points: Array, actions: Array) -> Array:
        return np.hstack([points, _table(actions) / self._action_unit])

    def _closest(self, distances: Array) -> Array:
        ties = 1e-9 * self._rng.random(distances.shape)
        return np.asarray(self.rows[(distances + ties).argmin(axis=1)])


@dataclass(frozen=True)
class Trial:
    """The steps that were played near logged transitions, with those and their peers."""

    data: Dataset
    #: The first observation of each episode.
    starts: Array
    #: Every reward that was paid, near the dataset or not.
    paid: Array
    #: Each field has a row for each step.
    steps: Step
    rows: Array
    peers: Array

    @classmethod
    def of(cls, data: Dataset, simulator: Simulator) -> Self:
        rng = stream(0, "agreement")
        policy, limit = NearestNeighbour(data, rng), min(data.max_episode_steps or _STEPS, _STEPS)
        brief = replace(simulator, max_episode_steps=limit, one_at_a_time=True)
        played = brief.play(policy, _EPISODES, rng)
        every = (step for episode in played for step in episode)
        steps = Step(*map(np.array, zip(*every, strict=True)))  # type: ignore[arg-type]
        with simulator.make_env() as env:
            actions = numbered_actions(steps.actions, env.action_space)[0]
        rows, ids = policy.nearest(steps.observations, actions), data.episode_ids
        is_adjacent = np.abs(rows[:, None] - policy.rows) < _ADJACENT_ROWS
        is_adjacent &= ids[rows, None] == ids[policy.rows]
        peers = policy.nearest(data.observations[rows], data.actions[rows], is_adjacent)
        distance, usual = (
            np.linalg.norm(policy.points(own) - policy.points(data.observations[rows]), axis=1)
            for own in (steps.observations, data.observations[peers])
        )
        near = np.flatnonzero((distance <= _NEAR * usual + 1e-5) & np.isfinite(steps.rewards))
        near = near[np.unique(rows[near], return_index=True)[1]]  # each row is evidence only once
        starts = np.array([episode[0].observations for episode in played])
        kept = Step(*(np.asarray(column)[near] for column in steps))  # type: ignore[arg-type]
        return cls(data, starts, np.asarray(steps.rewards), kept, rows[near], peers[near])

    @property
    def reward_gaps(self) -> Array:
        """Each step's reward, less its logged transition's."""
        return np.asarray(self.steps.rewards - self.data.rewards[self.rows])

    def rewards_differ(self, shift: float) -> bool:
        """Whether the environment pays something other than the logged rewards plus `shift`."""
        logged = self.data.rewards
        usual = logged[self.peers] - logged[self.rows]
        tolerance = _TOLERANCE * logged.std() + 1e-5 * np.abs(logged).max()
        return bool(_is_worse(self.reward_gaps - shift, usual, tolerance))

    def columns_that_move_otherwise(self) -> Array:
        """The columns of the observations whose changes over a step are not the logged ones."""
        data, steps = self.data, self.steps
        goes_on = ~(data.terminals[self.rows] | data.terminals[self.peers])
        if not goes_on.any():
            return np.zeros(0, dtype=int)
        played = _table(steps.next_observations[goes_on]) - _table(steps.observations[goes_on])
        logged, peers = (
            _table(data.next_observations[rows]) - _table(data.observations[rows])
            for rows in (self.rows[goes_on], self.peers[goes_on])
        )
        errors, usual = played - logged, peers - logged
        if isinstance(data.observation_space, Discrete):
            return np.flatnonzero(_is_worse(1.0 * (errors != 0), 1.0 * (usual != 0), 0))
        rounding = 10 * np.spacing(np.abs(data.observations[self.rows]).max(axis=0))
        return np.flatnonzero(_is_worse(errors, usual, _TOLERANCE * logged.std(axis=0) + rounding))


def _is_worse(errors: Array, usual: Array, tolerance: Array | float) -> Array:
    """For each column: whether the errors are much larger than the usual ones, too often."""
    worse = (np.abs(errors) > _FACTOR * np.abs(usual) + tolerance).sum(axis=0)
    better = (np.abs(usual) > _FACTOR * np.abs(errors) + tolerance).sum(axis=0)
    least = max(_MIN_WORSE, _MIN_FRACTION_WORSE * len(errors))
    return np.asarray(worse >= np.maximum(least, _MIN_ODDS * better))


def _table(column: ArrayLike) -> Array:
    array = np.asarray(column, dtype=float)
    return array.reshape(len(array), -1)


def _unit(column: Array) -> Array | float:
    """The standard deviations. A constant column counts for nothing, as it does in a policy."""
    if column.ndim == 1:
        return 1 / _OTHER_INDEX
    return np.where(np.ptp(column, axis=0) > 0, column.std(axis=0, dtype=float), np.inf)
