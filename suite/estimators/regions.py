"""Which logged rows are alike: those that share a leaf of a forest, or a numbered state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from ...envs.data.dataset import Dataset
from ...envs.spaces import standardisation
from ...envs.streams import stream
from ...envs.types import Array
from .returns import returns_to_go

_FEWEST_TREES, _MOST_TREES, _MOST_ENTRIES = 6, 25, 2_000_000
_MOST_ROWS = 50_000  # that a tree is grown on
_ACTION_CODES = 4


@dataclass(frozen=True)
class Regions:
    """Several partitions of the states or, with continuous actions, of states and actions."""

    #: From inputs (N, width) to each one's region in every partition (N, partitions).
    locate: Callable[[Array], Array]
    size: int


def incidence(indices: Array, size: int) -> sparse.csr_array:
    """A matrix (N, size) whose row i averages over the columns in `indices[i]`."""
    rows, width = indices.shape
    entries = np.full(indices.size, 1 / width), indices.ravel(), np.arange(rows + 1) * width
    return sparse.csr_array(entries, shape=(rows, size))


def numbered_regions(states: int, horizon: int) -> Regions:
    """Inputs are a state and its step, which is always 0 if `horizon` is 1."""
    return Regions(lambda x: (x[:, :1] * horizon + x[:, 1:]).astype(np.int64), states * horizon)


def forest_regions(data: Dataset, inputs: Array, gamma: float, seed: int) -> Regions:
    """Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), for any mix of features.

    They split on whatever predicts rewards, returns and the logged action, or how an action
    changes its reward or return. No policy plays a part, so one forest serves them all.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    rng, rows = stream(seed, "forest"), len(data)
    returns, place = returns_to_go(data, gamma), inputs[:, -1].astype(np.int64)
    # Less each step's mean, or the time left would be all that the trees saw in a return.
    surplus = returns - (np.bincount(place, returns) / np.bincount(place).clip(min=1))[place]
    outcomes = _standardised(np.column_stack([data.rewards, surplus]))
    targets, actions = [outcomes, _standardised(np.column_stack([data.terminals, place]))], 1
    if isinstance(data.action_space, Discrete):
        actions = int(data.action_space.n)
        codes = np.linalg.qr(rng.normal(size=(actions, min(actions, _ACTION_CODES))))[0]
        taken = _standardised(codes[data.actions]) / np.sqrt(codes.shape[1])
        targets += [taken / 2, taken * outcomes[:, :1], taken * outcomes[:, 1:]]
    forest = ExtraTreesRegressor(
        n_estimators=int(np.clip(_MOST_ENTRIES // rows, _FEWEST_TREES, _MOST_TREES)),
        min_samples_leaf=max(5, 4 * actions),
        random_state=int(rng.integers(2**31)),
    )
    grown_on = rng.permutation(rows)[:_MOST_ROWS]
    forest.fit(inputs[grown_on], np.hstack([part[grown_on] for part in targets]))
    firsts = np.cumsum([0, *(tree.tree_.node_count for tree in forest.estimators_)])
    return Regions(lambda x: forest.apply(x) + firsts[:-1], int(firsts[-1]))


def _standardised(columns: Array) -> Array:
    mean, deviation = standardisation(columns)
    return np.asarray((columns - mean) / deviation, dtype=np.float32)
