"""Counts of the transitions in a dataset with numbered states and discrete actions."""

import numpy as np
from scipy import sparse

from ..spaces import count
from ..types import Array
from .dataset import Dataset


def pair_indices(data: Dataset) -> Array:
    """Each row's state and action as one number, s·A + a."""
    return np.asarray(data.observations * count(data.action_space) + data.actions)


def pair_counts(data: Dataset, weights: Array | None = None) -> Array:
    """The number of rows at each state and action, or the sum of their `weights`. Shape (S, A)."""
    shape = count(data.observation_space), count(data.action_space)
    return (
        np.bincount(pair_indices(data), weights, shape[0] * shape[1]).reshape(shape).astype(float)
    )


def move_counts(data: Dataset) -> sparse.csr_array:
    """How often each pair led to each next state without ending the episode. Shape (S·A, S)."""
    states, live = count(data.observation_space), ~data.terminals
    moves = (np.ones(live.sum()), (pair_indices(data)[live], data.next_observations[live]))
    return sparse.csr_array(moves, shape=(states * count(data.action_space), states))
