"""The validated, immutable set of transitions that every agent learns from."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Tuple
from numpy.typing import ArrayLike

from ..errors import InputError
from ..flattening import flat_rows, flat_space, keys_of, require_keys
from ..types import Array, Observations, Space
from . import columns, declarations, doubts, episodes, precision
from .columns import frozen
from .masks import ActionMask
from .own_actions import numbered_actions

ROW_FIELDS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """Transitions (s, a, r, s′), checked and immutable. Build one with `from_arrays`.

    The first seven fields have one row for each of the N transitions.
    """

    #: s: shape (N,) for numbered states, and (N, width) for vectors. Those are float32, or
    #: float64 where a column has an offset that would round its signal away.
    observations: Array
    #: a: shape (N,) for discrete actions, and (N, width) for continuous ones.
    actions: Array
    #: r.
    rewards: Array
    #: s′, shaped like `observations`.
    next_observations: Array
    #: Marks rows after which nothing more is earned.
    terminals: Array
    #: Marks rows where s′ still has value, but the next row doesn't follow on from it.
    timeouts: Array
    #: Each row's episode, from 0. Where a sweep has removed rows, what is left keeps one number.
    episode_ids: Array
    #: The sum of each episode's rewards as it was logged, with dropped and removed rows.
    episode_returns: Array
    #: The start states.
    initial_observations: Array
    #: A `Discrete`, or a flat `Box`.
    observation_space: Space
    #: A `Discrete`, or a flat `Box`.
    action_space: Space
    #: The lowest and the highest possible reward.
    reward_range: tuple[float, float]
    #: Whether an episode can end, after which the reward is 0.
    can_terminate: bool
    #: A table φ of shape (states, actions, d), if the task has one.
    features: Array | None
    #: The number of logged rows that were left out because they have no s′.
    dropped: int
    #: Doubts about how the log was read.
    warnings: tuple[str, ...]
    #: Marks the episodes that were logged only in part, whose sums are not returns.
    fragments: Array | None = None
    #: The step limit of an episode, if it is known.
    max_episode_steps: int | None = None
    #: The probabilities (states, actions) of the policy that made the data, if they are known.
    behavior_probs: Array | None = None
    #: The declared lowest and highest discounted value, which `value_range` keeps within.
    value_bounds: tuple[float, float] | None = None
    #: The lowest and highest reward of a step that doesn't end its episode, if that was declared.
    ongoing_reward_range: tuple[float, float] | None = None
    #: The probability that the logging policy gave to each row's action, if that was logged.
    propensities: Array | None = None
    #: What each action's number stands for, where the declared space was not numbered from 0.
    own_actions: Array | None = None
    #: The actions that each state allows, if the log says which. Built-in agents back up no other.
    action_mask: ActionMask | None = None
    #: Those of the `warnings` that rule out a bound on a policy's value.
    flaws: tuple[str, ...] = ()
    #: The keys of `Dict` observations, in the order of their columns.
    observation_keys: tuple[str, ...] | None = None

    @classmethod
    def from_arrays(
        cls,
        *,
        observations: Observations,
        actions: ArrayLike,
        rewards: ArrayLike,
        terminals: ArrayLike,
        timeouts: ArrayLike | None = None,
        next_observations: Observations | None = None,
        episode_ids: ArrayLike | None = None,
        initial_observations: Observations | None = None,
        observation_space: gymnasium.Space[Any] | None = None,
        action_space: gymnasium.Space[Any] | None = None,
        reward_range: tuple[float, float] | None = None,
        can_terminate: bool | None = None,
        features: ArrayLike | None = None,
        max_episode_steps: int | None = None,
        terminals_end_episodes: bool | None = None,
        behavior_probs: ArrayLike | None = None,
        value_range: tuple[float, float] | None = None,
        propensities: ArrayLike | None = None,
        ongoing_reward_range: tuple[float, float] | None = None,
    ) -> Self:
        """Check a log, whose rows are in time order, and split it into episodes.

        Args:
            observations: One for each step. Dicts and tuples become vectors, with keys sorted.
            actions: One for each step.
            rewards: One for each step.
            terminals: Marks steps after which nothing more is earned.
            timeouts: Marks steps at which an episode was cut short, where s′ still has value.
            next_observations: Without them s′ is the next row, so the last row of an episode
                that was cut short has none, and is dropped.
            episode_ids: Settles where episodes end. An episode's rows must be adjacent.
            initial_observations: The start states, by default each episode's first row.
            observation_space: By default, integers from 0 are numbered states.
            action_space: By default, integers from 0 are discrete, and fractions continuous. It
                may also be a `MultiDiscrete`, a `MultiBinary`, or a `Discrete` with any start.
            reward_range: The lowest and highest possible reward, by default the logged ones.
            can_terminate: False if no episode can ever end.
            features: A table φ of shape (states, actions, d), which every agent may use.
            max_episode_steps: The step limit. It tells whole episodes from fragments, and ends
                episodes in a log that marks them in no other way.
            terminals_end_episodes: False where an episode goes on past a terminal row.
            behavior_probs: The logging policy, as a table of shape (states, actions).
            value_range: The lowest and highest discounted value of any state, action and policy,
                where that is tighter than the rewards imply.
            propensities: For each step, the probability that the logging policy gave to its action.
                One number stands for every step.
            ongoing_reward_range: The lowest and highest possible reward of a step that doesn't end
                its episode. Where the large rewards come last, it makes the value range tight.

        Raises:
            InputError: The log is malformed or ambiguous. The message names the row and column.
        """
        flat = partial(flat_rows, tuples_hold_columns=isinstance(observation_space, Tuple))
        seen = {"observations": columns.numbers("observations", flat(observations))}
        rows = len(seen["observations"])
        if next_observations is not None:
            seen["next_observations"] = columns.numbers(
                "next_observations", flat(next_observations), rows
            )
        if initial_observations is not None:
            seen["initial_observations"] = columns.numbers(
                "initial_observations", flat(initial_observations)
            )
        keys = keys_of(observations) or keys_of(observation_space)
        require_keys(keys, keys_of(observation_space), "their space has")
        for others in (next_observations, initial_observations):
            require_keys(keys, keys_of(others), "the next or initial ones have")
        if observation_space is None:
            observation_space = columns.guess_observation_space(*seen.values())
        state_space = columns.checked_space("observation_space", flat_space(observation_space))
        # What follows a terminal row is often left at 0, so next observations have no say.
        dtype = precision.observation_dtype(seen["observations"])
        seen = {name: columns.in_space(name, own, state_space, dtype) for name, own in seen.items()}
        states, next_states = seen["observations"], seen.get("next_observations")

        taken = columns.numbers("actions", actions, rows)
        if action_space is None:
            action_space = columns.guess_action_space(taken)
        taken, action_space, own_actions = numbered_actions(taken, action_space)
        choice_space = columns.checked_space("action_space", action_space)
        taken = columns.in_space("actions", taken, choice_space)

        earned = frozen(columns.scalars("rewards", rewards, rows), np.float64)
        ended = columns.flags("terminals", terminals, rows)
        if can_terminate is not None and not can_terminate and ended.any():
            raise InputError(f"can_terminate is false, but row {ended.argmax()} is terminal")
        if max_episode_steps is not None and max_episode_steps < 1:
            raise InputError(f"max_episode_steps must be at least 1, not {max_episode_steps}")

        cut_short = None if timeouts is None else columns.flags("timeouts", timeouts, rows)
        ends = episodes.find_ends(
            observations=states,
            next_observations=next_states,
            terminals=ended,
            timeouts=cut_short,
            episode_ids=None
            if episode_ids is None
            else declarations.checked_ids(episode_ids, rows),
            max_episode_steps=max_episode_steps,
            terminals_end_episodes=terminals_end_episodes,
        )
        ends_declared = episode_ids is not None or terminals_end_episodes is not None
        ids = episodes.number(ends)
        marked = np.zeros(rows, dtype=bool) if cut_short is None else cut_short
        whole = episodes.find_whole(
            ends=ends,
            terminals=ended,
            declared_ends=marked if episode_ids is None else ends,
            max_episode_steps=max_episode_steps,
        )
        warnings = [
            *episodes.terminal_warnings(ended, ends, ends_declared=ends_declared),
            *doubts.about_time_limit(states, ended, ends, max_episode_steps),
            *doubts.about_bounds(taken, choice_space),
        ]
        flaws = []
        if next_states is not None:
            flaws += doubts.about_next_states(states, next_states, ~(ends | ended))
            if episode_ids is None and initial_observations is None:
                flaws += doubts.about_order(ends, ended | marked)
        if propensities is not None:
            propensities = declarations.checked_propensities(propensities, rows, choice_space)
        kept: Array | slice = slice(None)
        if next_states is None:
            kept = np.flatnonzero(ended | ~ends)
            if len(kept) == 0:
                raise InputError("no row has a next observation, or is terminal")
            # A terminal row at an episode's end stands in for its own s′, which is never valued.
            next_states = states[kept + ~ends[kept]]

        return cls(
            observations=_rows(states, kept),
            actions=_rows(taken, kept),
            rewards=_rows(earned, kept),
            next_observations=next_states,
            terminals=ended[kept],
            timeouts=np.append(np.diff(ids[kept]) != 0, True) & ~ended[kept],
            episode_ids=ids[kept],
            episode_returns=np.bincount(ids, weights=earned),
            initial_observations=seen.get("initial_observations", states[episodes.starts(ends)]),
            observation_space=state_space,
            action_space=choice_space,
            reward_range=declarations.checked_range(reward_range, earned),
            can_terminate=can_terminate is None or bool(can_terminate),
            features=declarations.checked_features(features, state_space, choice_space),
            dropped=rows - len(next_states),
            warnings=(*warnings, *flaws),
            flaws=tuple(flaws),
            fragments=~whole,
            max_episode_steps=max_episode_steps,
            behavior_probs=declarations.checked_behavior(behavior_probs, state_space, choice_space),
            value_bounds=None
            if value_range is None
            else declarations.bounds("value_range", value_range),
            propensities=None if propensities is None else _rows(propensities, kept),
            own_actions=own_actions,
            observation_keys=keys,
            ongoing_reward_range=declarations.checked_ongoing(ongoing_reward_range, earned, ended),
        )

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Dataset({len(self)} transitions, {self.episodes} episodes, {self.content_hash})"

    @property
    def episodes(self) -> int:
        """The number of episodes, fragments included."""
        return len(self.episode_returns)

    @property
    def whole_episodes(self) -> Array:
        """Marks the episodes whose returns count: the whole ones or, if none is whole, all."""
        if self.fragments is None or self.fragments.all():
            return np.ones(self.episodes, dtype=bool)
        return ~self.fragments

    @property
    def mean_return(self) -> float:
        """The mean undiscounted return of the whole episodes."""
        return float(self.episode_returns[self.whole_episodes].mean())

    @property
    def step_range(self) -> tuple[float, float]:
        """The reward range, widened to the 0 that follows an episode's end."""
        low, high = self.reward_range
        return (min(low, 0.0), max(high, 0.0)) if self.can_terminate else (low, high)

    def value_range(self, gamma: float) -> tuple[float, float]:
        """V_min and V_max. A value lies between going on for ever, and ending at once."""
        low, high = (end / (1 - gamma) for end in self._ongoing_range)
        if self.can_terminate:
            low, high = min(low, self.step_range[0]), max(high, self.step_range[1])
        if self.value_bounds is None:
            return low, high
        if self.value_bounds[0] > high or self.value_bounds[1] < low:
            raise InputError(
                f"value_range is {self.value_bounds}, but at gamma {gamma} the rewards give values "
                f"from {low:g} to {high:g}"
            )
        return max(low, self.value_bounds[0]), min(high, self.value_bounds[1])

    @cached_property
    def _ongoing_range(self) -> tuple[float, float]:
        """Undeclared, it is `step_range`, but ends at 0 where only an episode's last step pays."""
        pays = self.rewards > 0
        only_ends_pay = self.value_bounds is None and pays.any() and self.terminals[pays].all()
        low, high = self.step_range
        return self.ongoing_reward_range or (low, 0.0 if only_ends_pay else high)

    @cached_property
    def observation_offsets(self) -> Array:
        """What `centred` subtracts from each column of vector observations."""
        if self.observations.dtype != np.float64:
            return np.zeros(self.observations.shape[1:])
        return precision.large_offsets(self.observations)

    @property
    def centred(self) -> Self:
        """What agents train on: itself, or a float32 copy without the large offsets."""
        return self._centred if self.observations.dtype == np.float64 else self

    @cached_property
    def _centred(self) -> Self:
        names = "observations", "next_observations", "initial_observations"
        shifted: dict[str, Any] = {
            name: (getattr(self, name) - self.observation_offsets).astype(np.float32)
            for name in names
        }
        # A terminal row's s′ is never valued, and if it was left at 0 it would now be vast.
        is_unfilled = self.terminals & ~self.next_observations.any(axis=1)
        shifted["next_observations"][is_unfilled] = 0
        space = Box(-np.inf, np.inf, self.observations.shape[1:])
        return replace(self, **shifted, observation_space=space)

    @cached_property
    def constant_columns(self) -> Array:
        """Each column's value if it is the same in every vector observation, and else NaN."""
        first = self.observations[0]
        same = np.flatnonzero((self.observations == first).all(axis=0))
        same = same[(self.next_observations[:, same] == first[same])[~self.terminals].all(axis=0)]
        # The flags of an action mask are obeyed, whether or not they varied.
        same = same[same < len(first) - (self.action_mask.actions if self.action_mask else 0)]
        return np.where(np.isin(np.arange(len(first)), same), first, np.nan)

    def held_estimate(self, value: float, gamma: float) -> float:
        """The nearest value to this one that the log's rewards can add up to."""
        return float(np.clip(value, *self.value_range(gamma)))

    @cached_property
    def content_hash(self) -> str:
        """A digest of the transitions, start states, spaces, declared ranges and features."""
        declared = self.reward_range, self.can_terminate, *(self.value_bounds or ())
        declared += (self.ongoing_reward_range,) * bool(self.ongoing_reward_range)
        digest = hashlib.sha256(repr(declared).encode())
        arrays = [getattr(self, name) for name in ROW_FIELDS]
        arrays += [self.episode_ids, self.initial_observations]
        for space in (self.observation_space, self.action_space):
            arrays += [space.low, space.high] if isinstance(space, Box) else [np.array([space.n])]
        if self.features is not None:
            arrays.append(self.features)
        if (mask := self.action_mask) is not None:
            arrays.append(np.array([mask.actions]) if mask.table is None else mask.table)
        for array in arrays:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def _rows(array: Array, kept: Array | slice) -> Array:
    return array if isinstance(kept, slice) else array[kept]
