"""Drawing a dataset from a log, at one level of the sweeps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.subsets import best_rows, first_episodes, shuffled_rows, subset
from ..errors import InputError, unknown
from ..streams import stream
from ..types import Array
from .levels import Level, checked_level
from .removals import kept_rows

LOGGED, WORSE_HALF = "logged", "worse-half"
_TRIAL_SEEDS, _MARGIN = range(3), 0.9


def subsample(data: Dataset, *, size: int | None = None, seed: int = 0, **sweeps: Any) -> Dataset:
    """Apply the coverage sweeps to any dataset, and draw `size` of the transitions that are left.

    Args:
        data: The dataset to draw from.
        size: The number of transitions, taken episode by episode. By default, all that are left.
        seed: Chooses the episodes, and what the sweeps remove.
        **sweeps: `expert_share`, `drop_best`, `drop_actions`, `hole_on_path` or `hole_off_path`,
            each a share from 0 to 1, or `trajectories` in place of `size`. `Level` defines them.

    Raises:
        InputError: A sweep is unknown or out of range, or fewer than `size` rows are left.
    """
    if size is not None and size < 1:
        raise InputError(f"size must be at least 1, not {size}")
    level = log_level("subsample", size, None, sweeps)
    if not (size or level.trajectories):
        level = level._replace(size=max(_supply(data, level, seed), 1))
    return draw_level(data, level, seed)


def log_level(
    subject: str, size: int | None, behavior: str | None, sweeps: dict[str, Any]
) -> Level:
    """A checked level for a log. Its better half stands in for the expert in `expert_share`."""
    behavior = behavior or (WORSE_HALF if "expert_share" in sweeps else LOGGED)
    if behavior not in (LOGGED, WORSE_HALF):
        raise InputError(f"{subject}: {unknown('behavior', behavior, [LOGGED, WORSE_HALF])}")
    level = checked_level(subject, size or 0, behavior, sweeps)
    if level.expert_share and behavior == LOGGED:
        raise InputError(f"{subject}: expert_share needs the behavior {WORSE_HALF!r}")
    if level.sampling != "episodes":
        raise InputError(f"{subject}: only exact tasks can sample independently")
    return level


def draw_level(log: Dataset, level: Level, seed: int) -> Dataset:
    """The level's number of rows or episodes of the log, from those that its sweeps leave."""
    if level == Level(len(log), LOGGED):
        return log
    order, rows = shuffled_rows(log, stream(seed, "data")), []
    if level.trajectories:
        allowed = pools(log, level, seed)[0] & log.whole_episodes[log.episode_ids]
        if (left := len(np.unique(log.episode_ids[allowed]))) < level.trajectories:
            raise InputError(f"the log has only {left} whole episodes at {described(level)}")
        return first_episodes(log, order[allowed[order]], level.trajectories)
    for allowed, wanted in zip(pools(log, level, seed), part_sizes(level), strict=True):
        if allowed.sum() < wanted:
            raise InputError(
                f"size is {level.size}, but the log has {_supply(log, level, seed)} transitions "
                f"to give at {described(level)}"
            )
        rows.append(order[allowed[order]][:wanted])
    return subset(log, np.concatenate(rows))


def pools(log: Dataset, level: Level, seed: int) -> tuple[Array, Array]:
    """Masks of the rows that the behaviour's part, and the experts' part, are drawn from."""
    kept = kept_rows(log, log, level, seed)
    if level.behavior == LOGGED:
        return kept, np.zeros_like(kept)
    better = best_rows(log, 0.5)
    return kept & ~better, kept & better


def part_sizes(level: Level) -> tuple[int, int]:
    """How many rows come from the behaviour, and how many from the expert."""
    experts = round(level.expert_share * level.size)
    return level.size - experts, experts


def common_size(log: Dataset, levels: Sequence[Level]) -> int:
    """A round size that every level can supply, so that only coverage differs between them."""
    if all(level == Level(level.size, LOGGED) for level in levels):
        return len(log)
    least = _MARGIN * min(_supply(log, level, s) for level in levels for s in _TRIAL_SEEDS)
    step = 10 ** max(math.floor(math.log10(max(least, 1))) - 1, 0)
    return max(int(least // step * step), 1)


def described(level: Level) -> str:
    return ", ".join(f"{key}={value}" for key, value in level.changes.items() if key != "size")


def _supply(log: Dataset, level: Level, seed: int) -> int:
    shares = (1 - level.expert_share, level.expert_share)
    parts = zip(pools(log, level, seed), shares, strict=True)
    return min(int(allowed.sum() / share) for allowed, share in parts if share)
