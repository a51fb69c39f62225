"""An exact task made from a user's transition and reward arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike
from scipy import sparse

from ..data import columns
from ..errors import InputError, naming, unknown
from ..io.readers import loaded, opened
from ..policy import scored_probs
from ..types import Array, Count, Discount
from .behaviors import Behavior, behavior_policies
from .exact import ExactTask
from .mdp import FiniteMDP
from .task import Score, checked_options

_NAMES, _BEHAVIOR = ("transitions", "rewards", "initial", "terminal", "coordinates"), "behavior_"
_MOST_STATES, _MOST_ACTIONS, _SIZE = 2000, 100, 2000


def exact_task(
    *,
    transitions: ArrayLike,
    rewards: ArrayLike,
    initial: ArrayLike | None = None,
    terminal: ArrayLike | None = None,
    coordinates: ArrayLike | None = None,
    behaviors: Mapping[str, Behavior] | None = None,
    gamma: float = 0.95,
    max_episode_steps: int = 100,
    score: Score | None = None,
) -> ExactTask:
    """A finite task whose values are solved, with every sweep and built-in behaviour.

    Args:
        transitions: The chance of each next state, shape (S, A, S).
        rewards: r(s, a) of shape (S, A), or r(s, a, s′) of shape (S, A, S).
        initial: The chance of starting in each state. By default it is state 0.
        terminal: For each state, whether arriving there ends the episode.
        coordinates: A vector for each state, for `observations="vector"`. By default, random ones.
        behaviors: Policies to collect data with, by name. The first is the default. Each is a
            table (S, A), a `Policy`, or a function from states to probabilities or to actions.
        gamma: The discount.
        max_episode_steps: The step limit of an episode.
        score: "return" scores an episode's total reward, and "discounted" the discounted value.
            By default it is "return" if an episode can end.

    Raises:
        InputError: An array has the wrong shape, or its chances don't sum to 1.
    """
    checked_options(gamma=gamma, max_episode_steps=max_episode_steps, score=score)
    mdp = dense_mdp(transitions, columns.numbers("rewards", rewards), initial, terminal)
    spaces, states = (Discrete(mdp.states), Discrete(mdp.actions)), np.arange(mdp.states)
    given = {name: _with_ends_filled(b, mdp) for name, b in (behaviors or {}).items()}
    tables = {
        name: scored_probs(policy, states, mdp.actions)
        for name, policy in behavior_policies(given, *spaces).items()
    }
    steps = max_episode_steps
    task = ExactTask(
        "exact", mdp, gamma=gamma, max_episode_steps=steps, default_size=_SIZE, logged=tables
    )
    if coordinates is not None:
        task.coordinates = columns.numbers("coordinates", coordinates, mdp.states)
        task.coordinates = task.coordinates.reshape(mdp.states, -1)
    task.discounted = task.discounted if score is None else score == "discounted"
    return task


def array_task(
    name: str | None,
    folder: Path,
    *,
    arrays: str,
    gamma: Discount = 0.95,
    max_episode_steps: Count = 100,
) -> ExactTask:
    """The task in the file `arrays`, whose path starts from `folder`.

    The file holds the arrays that `exact_task` takes, with a behaviour under `behavior_NAME`.
    """
    path = folder / Path(arrays).expanduser()
    with naming(str(path)), opened(path) as file:
        behaviors = [key for key in file if key.startswith(_BEHAVIOR)]
        if strange := [key for key in file if key not in (*_NAMES, *behaviors)]:
            raise InputError(unknown("array", strange[0], [*_NAMES, f"{_BEHAVIOR}NAME"]))
        if missing := [key for key in _NAMES[:2] if key not in file]:
            raise InputError(f"has no {missing[0]}")
        given: dict[str, Any] = {key: loaded(file, key) for key in file}
        given["behaviors"] = {key.removeprefix(_BEHAVIOR): given.pop(key) for key in behaviors}
        task = exact_task(**given, gamma=gamma, max_episode_steps=max_episode_steps)
    task.name = name or path.stem
    return task


def dense_mdp(
    transitions: ArrayLike, rewards: Array, initial: Any = None, terminal: Any = None
) -> FiniteMDP:
    """From the arrays that `exact_task` takes, which this checks."""
    if rewards.ndim < 2 or rewards.shape[2:] not in ((), rewards.shape[:1]):
        raise InputError(f"rewards must have shape (S, A) or (S, A, S), not {rewards.shape}")
    states, actions = rewards.shape[:2]
    if not (2 <= states <= _MOST_STATES and 2 <= actions <= _MOST_ACTIONS):
        raise InputError(
            f"it has {states:,} states and {actions:,} actions, but needs from 2 to "
            f"{_MOST_STATES:,} states, and from 2 to {_MOST_ACTIONS} actions"
        )
    ends = np.zeros(states, bool)
    if terminal is not None:
        ends = columns.flags("terminal", terminal, states)
    initial = np.eye(1, states)[0] if initial is None else initial
    starts = columns.probabilities("initial", initial, (states,))
    if starts[ends].any():
        raise InputError("initial gives a chance to a terminal state")
    chances, shape = columns.numbers("transitions", transitions), (states, actions, states)
    if chances.shape == shape:  # a terminal state's rows may be empty
        chances = np.where(ends[:, None, None], np.eye(states)[:, None], chances)
    chances = columns.probabilities("transitions", chances, shape)
    paid = np.where(ends[:, None, None], 0.0, rewards.reshape(states, actions, -1).astype(float))
    return FiniteMDP(
        transitions=sparse.csr_array(chances.reshape(-1, states)),
        success=np.zeros((states, actions)),
        arrival=np.zeros(states),
        move_rewards=np.broadcast_to(paid, shape)[chances > 0],
        initial=starts,
        terminal=ends,
    )


def _with_ends_filled(behavior: Behavior, mdp: FiniteMDP) -> Behavior:
    """A table's rows for terminal states may be empty, since no action is taken there."""
    if isinstance(behavior, np.ndarray) and behavior.shape == mdp.success.shape:
        return np.where(
            mdp.terminal[:, None], 1 / mdp.actions, columns.numbers("behavior", behavior)
        )
    return behavior
