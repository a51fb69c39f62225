"""An exact task made from a user's transition and reward arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..data import columns
from ..errors import InputError, naming, unknown
from ..io.readers import loaded, opened
from ..types import Array, Count, Discount
from .exact import ExactTask
from .mdp import FiniteMDP

_NAMES = ("transitions", "rewards", "initial", "terminal")
_MOST_STATES, _MOST_ACTIONS, _SIZE = 2000, 100, 2000


def array_task(
    name: str | None,
    folder: Path,
    *,
    arrays: str,
    gamma: Discount = 0.95,
    max_episode_steps: Count = 100,
) -> ExactTask:
    """The task in the file `arrays`, whose path starts from `folder`.

    The file holds `transitions` (S, A, S) and `rewards` (S, A) and, optionally, `initial` (S,) and
    `terminal` (S,).
    """
    path = folder / Path(arrays).expanduser()
    with naming(str(path)), opened(path) as file:
        if strange := [key for key in file if key not in _NAMES]:
            raise InputError(unknown("array", strange[0], _NAMES))
        if missing := [key for key in _NAMES[:2] if key not in file]:
            raise InputError(f"has no {missing[0]}")
        mdp = _mdp(**{key: columns.numbers(key, loaded(file, key)) for key in file})
    steps = max_episode_steps
    return ExactTask(
        name or path.stem, mdp, gamma=gamma, max_episode_steps=steps, default_size=_SIZE
    )


def _mdp(
    transitions: Array, rewards: Array, initial: Any = None, terminal: Any = None
) -> FiniteMDP:
    if rewards.ndim != 2:
        raise InputError(f"rewards must have shape (states, actions), not {rewards.shape}")
    states, actions = rewards.shape
    if not (2 <= states <= _MOST_STATES and 2 <= actions <= _MOST_ACTIONS):
        raise InputError(
            f"it has {states:,} states and {actions:,} actions, but needs from 2 to "
            f"{_MOST_STATES:,} states, and from 2 to {_MOST_ACTIONS} actions"
        )
    ends = (
        np.zeros(states, bool) if terminal is None else columns.flags("terminal", terminal, states)
    )
    starts = _chances("initial", np.eye(1, states)[0] if initial is None else initial, (states,))
    if starts[ends].any():
        raise InputError("initial gives a chance to a terminal state")
    if transitions.shape == (states, actions, states):  # a terminal state's rows may be empty
        transitions = np.where(ends[:, None, None], np.eye(states)[:, None], transitions)
    moves = _chances("transitions", transitions, (states, actions, states))
    return FiniteMDP(
        transitions=sparse.csr_array(moves.reshape(-1, states)),
        success=np.zeros((states, actions)),
        payment=np.where(ends[:, None], 0.0, rewards.astype(float)),
        arrival=np.zeros(states),
        initial=starts,
        terminal=ends,
    )


def _chances(name: str, table: Array, shape: tuple[int, ...]) -> Array:
    if table.shape != shape:
        raise InputError(f"{name} must have shape {shape} to match the rewards, not {table.shape}")
    totals = table.sum(axis=-1, keepdims=True, dtype=float)
    if (bad := (np.abs(totals - 1) > 1e-5) | (table < 0).any(axis=-1, keepdims=True)).any():
        place = np.argwhere(bad)[0, :-1].tolist() or ""
        raise InputError(f"{name}{place} must be chances that sum to 1, not {totals[bad][0]:g}")
    return np.asarray(table / totals)
