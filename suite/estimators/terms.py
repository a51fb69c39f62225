"""What each episode adds to the estimates of a policy's value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.errors import InputError
from ...envs.policy import Policy, scored_actions, scored_probs
from ...envs.types import Array

_ROWS_AT_ONCE = 10_000


class Series(NamedTuple):
    """A term for each episode, whose mean is an estimate, and the lowest that a term could be."""

    terms: Array
    worst: Array | float


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Each array has an entry for each judged episode, in a random order."""

    direct: Array
    importance_weighted: Array
    #: The doubly robust terms, and the same less the behaviour's.
    value: Series
    gain: Series
    #: A noisier correction to both, for delayed effects that the value model blurs.
    delayed: Array | float = 0.0
    #: The discounted chance of an action that the log doesn't show there, and what it would cost if
    #: that had the lowest value.
    unsupported: float
    doubt: Array | float
    #: The importance weights of the episode, scaled so that their mean should be 1.
    weight: Array
    #: The importance weights of all the judged rows.
    row_weights: Array


def choices(policy: Policy, states: Array, data: Dataset, rng: np.random.Generator) -> Array:
    """What a policy does in each state: probabilities, or a continuous action."""
    if not isinstance(space := data.action_space, Discrete):
        parts = np.array_split(states, 1 + len(states) // _ROWS_AT_ONCE)
        return np.concatenate([scored_actions(policy, part, rng) for part in parts])
    probs = np.empty((len(states), int(space.n)), dtype=np.float32)
    for first in range(0, len(states), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        probs[rows] = scored_probs(policy, states[rows], int(space.n))
    if not (probs.sum(axis=1) > 0).all():
        raise InputError("a policy's probabilities don't sum to 1 in some logged states")
    return probs
