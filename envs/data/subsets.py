"""Datasets made of other datasets' rows. No transition is ever changed or made up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..types import Array
from . import episodes
from .dataset import ROW_FIELDS, Dataset


def subset(data: Dataset, rows: Array) -> Dataset:
    """These rows, in this order, with the start states of the episodes that they come from.

    An episode is cut, by a timeout, wherever a row doesn't follow on from the one before it.
    """
    chosen = {name: getattr(data, name)[rows] for name in ROW_FIELDS}
    ends = np.append((np.diff(rows) != 1) | (np.diff(data.episode_ids[rows]) != 0), True)
    ids, starts = episodes.number(ends), data.initial_observations
    if len(starts) == data.episodes:
        sources, firsts = np.unique(data.episode_ids[rows], return_index=True)
        starts = starts[sources[firsts.argsort()]]
    return replace(
        data,
        **(chosen | {"timeouts": ends & ~chosen["terminals"]}),
        episode_ids=ids,
        episode_returns=np.bincount(ids, weights=chosen["rewards"]),
        initial_observations=starts,
        dropped=0,
    )


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One after another. They must share their spaces and declarations."""
    if len(parts) == 1:
        return parts[0]
    firsts = np.cumsum([0, *(part.episodes for part in parts[:-1])])
    ids = [first + part.episode_ids for first, part in zip(firsts, parts, strict=True)]
    names = (*ROW_FIELDS, "episode_returns", "initial_observations")
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in names
    }
    return replace(parts[0], **columns, episode_ids=np.concatenate(ids))


def shuffled_rows(data: Dataset, rng: np.random.Generator) -> Array:
    """Every row, with the episodes whole and in a random order."""
    return np.argsort(rng.permutation(data.episodes)[data.episode_ids], kind="stable")


def split_episodes(
    data: Dataset, shares: Sequence[float], rng: np.random.Generator
) -> list[Dataset]:
    """Parts that share no episode, each with about its share of them, and with at least one."""
    present = rng.permutation(np.unique(data.episode_ids))
    if len(present) < len(shares):
        raise InputError(
            f"it takes {len(shares)} episodes to hold some out, but the log has {len(present)}"
        )
    spare = len(present) - len(shares)
    edges = np.round(np.cumsum(shares) * spare).astype(int) + np.arange(1, len(shares) + 1)
    parts = np.split(present, edges[:-1])
    return [subset(data, np.flatnonzero(np.isin(data.episode_ids, part))) for part in parts]


def best_rows(data: Dataset, share: float) -> Array:
    """A mask of the episodes with the highest returns, which hold about `share` of the rows."""
    lengths = np.bincount(data.episode_ids, minlength=data.episodes)
    order = np.argsort(-data.episode_returns, kind="stable")
    best = np.zeros(data.episodes, dtype=bool)
    best[order] = np.cumsum(lengths[order]) - lengths[order] < share * len(data)
    return np.asarray(best[data.episode_ids])
