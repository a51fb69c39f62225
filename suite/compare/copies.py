"""Episodes that a join or a second export has repeated, told from those alike by chance."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...envs.data.dataset import Dataset
from ...envs.data.episodes import steps
from ...envs.data.subsets import subset
from ...envs.types import Array

_FEWEST_PAIRS, _FEWEST_KINDS, _NEARLY_ALL = 20, 20, 0.9
_MOST_FOLD, _SURPRISE = 12, 1e4


def without_copies(data: Dataset) -> Dataset:
    """The log with each copy left out. Where they can't be picked out, it gets a flaw."""
    step = steps(data.episode_ids)
    firsts = np.flatnonzero(step == 0)

    def digest(*arrays: Array) -> Array:
        return np.add.reduceat(_row_digests(step, *arrays), firsts)

    states, outcomes = _row_digests(data.observations), digest(data.rewards)
    choices = digest(states, data.actions)
    kinds = pd.factorize(_row_digests(choices, outcomes))[0]
    sizes = np.bincount(kinds)
    if (pairs := _pairs(kinds)) < _FEWEST_PAIRS:
        return data
    place = pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    causes, fold = len(pd.unique(choices)), int(np.gcd.reduce(sizes))
    # By chance, episodes that share a start, or noisy rewards, would often differ in the rest.
    is_rich = pairs > _NEARLY_ALL * _pairs(states[firsts]) and len(pd.unique(outcomes)) > 1
    is_rich &= _vary(data, states[firsts])
    is_rich |= pairs > _NEARLY_ALL * _pairs(outcomes) and len(sizes) > 2 * causes
    is_noisy = len(sizes) > causes
    if is_noisy and 1 < fold <= _MOST_FOLD and (len(sizes) - 1) * np.log(fold) > np.log(_SURPRISE):
        is_kept = place < sizes[kinds] // fold
    elif is_rich and (sizes > 1).sum() >= _FEWEST_KINDS:
        is_kept = place == 0
    elif is_noisy and _is_lumpy(np.bincount(sizes)):
        flaw = (
            "more episodes are identical than chance explains, as when a join or a second export "
            "repeats them. Remove the copies, or add a column that tells real ones apart."
        )
        return replace(data, warnings=(*data.warnings, flaw), flaws=(*data.flaws, flaw))
    else:
        return data
    warning = (
        f"{(~is_kept).sum():,} of the {len(is_kept):,} episodes are copies of others, as after a "
        "join or a second export, and were left out"
    )
    return replace(
        subset(data, np.flatnonzero(is_kept[data.episode_ids])), warnings=(*data.warnings, warning)
    )


def _vary(data: Dataset, starts: Array) -> bool:
    """Whether the log had any choice. A fixed rule with fixed rewards repeats itself honestly."""
    if data.propensities is not None:
        return bool((data.propensities < 1).any())
    return len(pd.unique(starts)) > len(starts) / (2 * _MOST_FOLD)


def _is_lumpy(kinds_of_size: Array) -> bool:
    """Whether a size is too common beside its neighbours for any mixture of Poissons."""
    roots, sizes = np.sqrt(np.append(kinds_of_size, 0)), np.arange(2, len(kinds_of_size))
    neighbours = np.sqrt((sizes + 1) / sizes) * (roots[sizes - 1] + 2) * (roots[sizes + 1] + 2)
    return bool(((roots[sizes] - 2).clip(min=0) ** 2 > neighbours).any())


def _pairs(keys: Array) -> int:
    sizes = np.bincount(pd.factorize(keys)[0])
    return int((sizes * (sizes - 1) // 2).sum())


def _row_digests(*arrays: Array) -> Array:
    digests = np.zeros(len(arrays[0]), dtype=np.uint64)
    for array in arrays:
        for column in array.reshape(len(array), -1).T:
            digests = pd.util.hash_array(digests ^ pd.util.hash_array(column))
    return digests
