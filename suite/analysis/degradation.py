"""Degradation: the points that each agent loses from a sweep's best coverage to its worst."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ...envs.types import Array
from .paired import Comparison
from .sampling import ROUNDING, Sample
from .scores import is_far_below
from .statistics import Summary, mean, proportion, with_interval
from .tracks import Track

ALL_SWEEPS = "all"


@dataclass(frozen=True)
class Degradation:
    """Each agent's mean results along one sweep or all of them, with shape (agents, replicates)."""

    sample: Sample
    at_best: Array
    at_worst: Array
    far_below: Array
    """The fraction of runs, at all levels, that are far below the behaviour policy."""

    @classmethod
    def by_sweep(cls, track: Track) -> dict[str, Self]:
        """Measure each sweep of a track, and then the mean over each task's sweeps."""
        is_below = 1.0 * is_far_below(track.scores, track.column("baseline"))
        means = {}
        for sweep in track.curves:
            scores, below = track.along(sweep, track.scores), track.along(sweep, is_below)
            means[sweep] = np.array([scores[:, 0], scores[:, -1], below.mean(axis=1)])
        stacked = np.ma.masked_invalid(list(means.values()))
        means[ALL_SWEEPS] = stacked.mean(axis=0).filled(np.nan)
        sampled = {sweep: track.sampled(values) for sweep, values in means.items()}
        return {sweep: cls(sample, *values) for sweep, (sample, values) in sampled.items()}

    @property
    def drop(self) -> Array:
        return np.asarray(self.at_best - self.at_worst)


def differences(sample: Sample, values: Array) -> Summary:
    """Return each agent's mean minus each other's as (agents, agents), with paired intervals."""
    gaps = values[:, None] - values
    return mean(sample, np.where(np.abs(gaps) <= ROUNDING * np.abs(values).max(), 0, gaps))


def tied_for_highest(sample: Sample, values: Array) -> Array:
    """Mark the agent with the highest mean, and those that are not significantly below it."""
    return ~Comparison(sample, values).significantly_worse()


def stacked_rows(blocks: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Join blocks of rows, each of which maps the columns to arrays or to single values."""
    columns: dict[str, list[Array]] = {}
    for block in blocks:
        for name, values in zip(block, np.broadcast_arrays(*block.values()), strict=True):
            columns.setdefault(name, []).append(values.ravel())
    return pd.DataFrame({name: np.concatenate(parts) for name, parts in columns.items()})


def degradation_table(groups: Iterable[Track]) -> pd.DataFrame:
    """Return degradation.csv, with a row for each group, sweep and agent, least drop first."""
    return stacked_rows(
        _rows(group, sweep, measured)
        for group in groups
        for sweep, measured in Degradation.by_sweep(group).items()
    )


def pair_table(groups: Iterable[Track]) -> pd.DataFrame:
    """Return degradation_pairs.csv: each agent's drop and worst score minus each rival's."""
    blocks = []
    for group in groups:
        names, pairs = np.array(group.agents), np.nonzero(1 - np.eye(len(group.agents)))
        for sweep, measured in Degradation.by_sweep(group).items():
            block: dict[str, Any] = {"group": group.name, "sweep": sweep}
            block |= {"agent": names[pairs[0]], "rival": names[pairs[1]]}
            for name, values in (("drop", measured.drop), ("at_worst", measured.at_worst)):
                middle, low, high = differences(measured.sample, values)
                block |= with_interval(name, (middle[pairs], low[pairs], high[pairs]))
            blocks.append(block)
    return stacked_rows(blocks)


def curve_table(groups: Iterable[Track]) -> pd.DataFrame:
    """Return degradation_curves.csv: each agent's mean result at each level of each sweep."""
    blocks = []
    for group in groups:
        for sweep in group.curves:
            levels = _level_means(group, sweep)
            block = {"group": group.name, "sweep": sweep, "agent": np.array(group.agents)[:, None]}
            results = mean(*group.sampled(group.along(sweep, group.scores)))
            positions = {"position": np.arange(len(levels["level"]))}
            blocks.append(block | positions | levels | with_interval("mean", results))
    return stacked_rows(blocks)


def _level_means(group: Track, sweep: str) -> dict[str, Array]:
    """Return the mean level, u and behaviour policy's result at each level of a sweep."""
    return {
        "level": group.level_means(sweep, group.column(sweep)),
        "u": group.coverage(sweep),
        "behavior": group.level_means(sweep, group.column("baseline")),
    }


def _rows(group: Track, sweep: str, measured: Degradation) -> dict[str, Any]:
    sample, has_scores = measured.sample, group.metric == "score"
    far_below = proportion(sample, measured.far_below) if has_scores else (np.nan,) * 3
    columns = {
        "agent": np.array(group.agents),
        **with_interval("drop", mean(sample, measured.drop)),
        **with_interval("at_best", mean(sample, measured.at_best)),
        **with_interval("at_worst", mean(sample, measured.at_worst)),
        **with_interval("far_below_behavior", far_below),
        "tied_for_least_drop": tied_for_highest(sample, -measured.drop),
        "tied_for_best_at_worst": tied_for_highest(sample, measured.at_worst),
    }
    order = np.argsort(columns["drop"], kind="stable")
    rows = {name: np.broadcast_to(values, order.shape)[order] for name, values in columns.items()}
    about = {"tasks": sample.tasks.max() + 1, "metric": group.metric}
    return {"group": group.name, "sweep": sweep, **rows, **_ends(group, sweep), **about}


def _ends(group: Track, sweep: str) -> dict[str, float]:
    """Return the mean level, u and behaviour policy's result at each end of a single sweep."""
    means = dict.fromkeys(("level", "u", "behavior"), np.array([np.nan]))
    if sweep != ALL_SWEEPS:
        means = _level_means(group, sweep)
    return {
        f"{name}_at_{end}": values[k]
        for name, values in means.items()
        for end, k in (("best", 0), ("worst", -1))
    }
