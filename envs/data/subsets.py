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
    """These rows, in this order. The rows of each episode must be adjacent.

    An episode keeps its start state and its return, however few of its rows are left. A timeout
    marks each place where a row doesn't follow on from the one before it.
    """
    chosen = {name: getattr(data, name)[rows] for name in ROW_FIELDS}
    ends = np.append(np.diff(data.episode_ids[rows]) != 0, True)
    cuts = ends | np.append(np.diff(rows) != 1, True)
    sources, starts = data.episode_ids[rows][ends], data.initial_observations
    return replace(
        data,
        **(chosen | {"timeouts": cuts & ~chosen["terminals"]}),
        episode_ids=episodes.number(ends),
        episode_returns=data.episode_returns[sources],
        fragments=~data.whole_episodes[sources],
        initial_observations=starts[sources] if len(starts) == data.episodes else starts,
        dropped=0,
        propensities=None if data.propensities is None else data.propensities[rows],
    )


def first_episodes(data: Dataset, rows: Array, count: int) -> Dataset:
    """Those of these rows that belong to the first `count` episodes among them."""
    numbers = np.cumsum(np.diff(data.episode_ids[rows], prepend=-1) != 0)
    return subset(data, rows[numbers <= count])


def joined(parts: Sequence[Dataset]) -> Dataset:
    """The datasets one after another. They must have the same spaces, rewards and features."""
    if len(parts) == 1:
        return parts[0]
    firsts = np.cumsum([0, *(part.episodes for part in parts[:-1])])
    ids = [first + part.episode_ids for first, part in zip(firsts, parts, strict=True)]
    names = (*ROW_FIELDS, "episode_returns", "initial_observations")
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in names
    }
    chances = [part.propensities for part in parts if part.propensities is not None]
    columns["propensities"] = np.concatenate(chances) if len(chances) == len(parts) else None
    fragments = np.concatenate([~part.whole_episodes for part in parts])
    columns |= {"episode_ids": np.concatenate(ids), "behavior_probs": None}
    return replace(parts[0], **columns, fragments=fragments)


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
    """A mask of the whole episodes with the highest returns, up to about `share` of the rows."""
    lengths = np.bincount(data.episode_ids, minlength=data.episodes)
    order = np.argsort(np.where(data.whole_episodes, -data.episode_returns, np.inf), kind="stable")
    best = np.zeros(data.episodes, dtype=bool)
    best[order] = np.cumsum(lengths[order]) - lengths[order] < share * len(data)
    return np.asarray(best[data.episode_ids])
