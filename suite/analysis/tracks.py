"""Tracks: sets of tasks whose results are averaged along each sweep, from best coverage to worst.

Coverage is measured by u, the uncertainty under the optimal policy:

    u = feature width / √n = E_d* √(φᵀ (Σ φφᵀ + I)⁻¹ φ)

The sum is over the dataset's n transitions, and d* is the optimal policy's occupancy measure. On a
table, u is the mean under d* of 1 / √(1 + the count of the state-action pair). With continuous
observations and no features, the nearest-neighbour distance takes its place.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ...envs.coverage.levels import AXES
from ...envs.coverage.measures import DISTANCE_MEASURE, ESTIMATED_MEASURE
from ...envs.tasks.task import BEHAVIOR_KINDS
from ...envs.types import Array
from ..storage.results import LEVEL
from .sampling import Sample
from .scores import ALL_TASKS, cells_and_scores, is_over_tasks, on_shared_cells, sample_of

# A behaviour policy changes the data's quality as well as its coverage, so it is no sweep here.
SWEEPS = [name for name in AXES if name != "behavior"]
# The sweeps whose levels are counts. The others' are fractions.
SIZES = ("size", "trajectories")
# The sweeps whose higher levels add data. The others remove it.
ADDING = (*SIZES, "expert_share")
_ADVERSARIAL = "against Q*"


def with_tracks(runs: pd.DataFrame, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Add the columns `track`, which is the task's first group, and `split`, which is the rest."""
    tasks = manifest.get("experiment", {}).get("tasks", ())
    named = {task["label"]: task["groups"] for task in tasks if task.get("groups")}
    default = "other tasks" if runs["task"].isin(named).any() else ALL_TASKS
    groups = {task: named.get(task, [default]) for task in runs["task"].unique()}
    return runs.assign(
        track=runs["task"].map({task: names[0] for task, names in groups.items()}),
        split=runs["task"].map({task: ", ".join(names[1:]) for task, names in groups.items()}),
    )


@dataclass(frozen=True)
class Track:
    """The results of several agents along each sweep, on the cells on which all of them ran.

    A *curve* is the cells of one task and seed that differ only in the level of one sweep.
    """

    name: str
    agents: list[str]
    cells: pd.DataFrame
    """A row for each cell, with its levels, its `u` and its other measures of coverage."""
    scores: Array
    """Each agent's result in each cell, with shape (agents, cells)."""
    curves: dict[str, Array]
    """For each sweep, the indices of its cells as (curves, levels), with the best covered first."""

    @classmethod
    def of(cls, name: str, runs: pd.DataFrame) -> Self:
        """Build a track from runs on shared cells, and sort each sweep's levels by their mean u."""
        agents, cells, scores = cells_and_scores(runs)
        widths = cells["feature_width"].fillna(cells[ESTIMATED_MEASURE])
        sizes = cells["transitions"].fillna(cells["size"])
        u = cells[DISTANCE_MEASURE].fillna(widths / np.sqrt(sizes))
        cells = cells.assign(
            u=u.where(np.isfinite(u) & (u > 0)),
            replicate=cells.groupby(["task", "seed"]).ngroup(),
        )
        curves = {sweep: _curves(cells, sweep) for sweep in SWEEPS if cells[sweep].nunique() > 1}
        track = cls(name, agents, cells, scores, {k: v for k, v in curves.items() if len(v)})
        main, curves = track.balanced(), {}
        for sweep, indices in track.curves.items():
            coverage = (main if sweep in main.curves else track).coverage(sweep)
            curves[sweep] = indices[:, np.argsort(coverage, kind="stable")]
        return replace(track, curves=curves)

    @cached_property
    def used(self) -> Array:
        """The indices of the cells that lie on a curve."""
        return np.unique(np.concatenate([[], *map(np.ravel, self.curves.values())])).astype(int)

    @property
    def tasks(self) -> list[str]:
        return list(self.cells["task"].iloc[self.used].unique())

    @property
    def metric(self) -> str:
        return str(self.cells["metric"].iloc[0])

    def where(self, is_kept: "pd.Series[bool] | Array", suffix: str = "") -> Self:
        """Keep the curves whose cells are marked, and add a suffix to the name."""
        mask = np.asarray(is_kept)
        curves = {sweep: cells[mask[cells[:, 0]]] for sweep, cells in self.curves.items()}
        name = f"{self.name}, {suffix}" if suffix else self.name
        return replace(self, name=name, curves={k: v for k, v in curves.items() if len(v)})

    def balanced(self) -> Self:
        """Keep the behaviour policies on which the sweeps can be compared.

        Those that work against Q* are left out, and so are those that lack one of their task's
        sweeps. Neither rule applies to a task that it would leave with nothing.
        """
        tasks, behaviors = (self.cells[name].factorize()[0] for name in ("task", "behavior"))
        has = np.zeros((len(self.curves), tasks.max() + 1, behaviors.max() + 1), bool)
        for k, cells in enumerate(self.curves.values()):
            has[k, tasks[cells[:, 0]], behaviors[cells[:, 0]]] = True
        is_usual = np.zeros(has.shape[2], bool)
        is_usual[behaviors] = self.cells["behavior_kind"] != _ADVERSARIAL
        has &= is_usual | ~(has & is_usual).any(axis=(0, 2))[:, None]
        has_all = (has == has.any(axis=2, keepdims=True)).all(axis=0) & has.any(axis=0)
        is_kept = np.where(has_all.any(axis=1, keepdims=True), has_all, has.any(axis=0))
        return self.where(is_kept[tasks, behaviors])

    def groups(self) -> Iterator[Self]:
        """Yield the whole track and each of its splits, each followed by its `by_behavior`."""
        splits = self.cells["split"]
        names = sorted(set(splits.iloc[self.used]))
        for part in [self, *(self.where(splits == n, n) for n in names if n and len(names) > 1)]:
            yield from part.by_behavior()

    def by_behavior(self) -> Iterator[Self]:
        """Yield the balanced whole, each kind of behaviour, and each behaviour that those omit."""
        kinds, behaviors = self.cells["behavior_kind"], self.cells["behavior"]
        parts = [self.balanced()]
        if len(present := set(kinds.iloc[self.used])) > 1:
            parts += [self.where(kinds == k, k).balanced() for k in BEHAVIOR_KINDS if k in present]
        shown = {name for part in parts for name in behaviors.iloc[part.used].unique()}
        yield from parts
        for name in sorted(set(behaviors.iloc[self.used].unique()) - shown):
            yield self.where(behaviors == name, name)

    def replicate_means(self, cells: Array, values: Array) -> Array:
        """Average values (…, n), which belong to n cells, within each task and seed.

        Each kind of behaviour policy has the same weight. The result has shape (…, replicates),
        with NaN for a task and seed that has none of the cells.
        """
        replicates, kinds = self._replicates[cells], self._kinds[cells]
        sizes = np.zeros((self._replicates.max() + 1, self._kinds.max() + 1))
        np.add.at(sizes, (replicates, kinds), 1)
        weights = 1 / (sizes[replicates, kinds] * (sizes > 0).sum(axis=1)[replicates])
        matrix = sparse.csr_array(
            (weights, (replicates, np.arange(len(cells)))), shape=(len(sizes), len(cells))
        )
        means = (matrix @ values.reshape(-1, len(cells)).T).T.reshape(*values.shape[:-1], -1)
        return np.where(sizes.any(axis=1), means, np.nan)

    def along(self, sweep: str, values: Array) -> Array:
        """Average values (…, cells) over a sweep's curves, giving (…, levels, replicates)."""
        cells = self.curves[sweep]
        return self.replicate_means(cells[:, 0], values[..., cells.T])

    def sampled(self, means: Array) -> tuple[Sample, Array]:
        """Return the sampling design of the replicates that have finite `means`, and those."""
        is_finite = np.isfinite(means).reshape(-1, means.shape[-1]).all(axis=0)
        if (key := is_finite.tobytes()) not in self._samples:
            first = np.unique(self._replicates, return_index=True)[1][is_finite]
            over_tasks = is_over_tasks(self.cells.iloc[self.used])
            self._samples[key] = sample_of(self.cells.iloc[first], over_tasks=over_tasks)
        return self._samples[key], means[..., is_finite]

    def level_means(self, sweep: str, values: Array) -> Array:
        """Return the mean of values (cells,) at each level, over the curves where all are known."""
        cells = self.curves[sweep]
        if not len(cells := cells[np.isfinite(values[cells]).all(axis=1)]):
            return np.full(cells.shape[1], np.nan)
        sample, means = self.sampled(self.replicate_means(cells[:, 0], values[cells.T]))
        return np.asarray((means * sample.weights).sum(axis=-1))

    def coverage(self, sweep: str) -> Array:
        """Return the geometric mean of u at each level of a sweep, or NaN if it wasn't measured."""
        return np.asarray(np.exp(self.level_means(sweep, np.log(self.column("u")))))

    def column(self, name: str) -> Array:
        return self.cells[name].to_numpy(float)

    @cached_property
    def _replicates(self) -> Array:
        return self.cells["replicate"].to_numpy()

    @cached_property
    def _kinds(self) -> Array:
        return self.cells["behavior_kind"].factorize()[0]

    @cached_property
    def _samples(self) -> dict[bytes, Sample]:
        return {}


def tracks_of(runs: pd.DataFrame) -> list[Track]:
    """Return the tracks that vary a sweep, largest first. The runs come from `with_tracks`.

    A track has the agents that ran on all its tasks. A task stands alone if it has no normalised
    score, or if its track's tasks have too few agents in common to compare.
    """
    runs = runs[runs["result"].notna()]
    levels = runs.drop_duplicates(["task", "level"])
    varies = np.zeros(len(levels), bool)
    for sweep in SWEEPS:
        varies |= _levels_on_curve(levels, sweep).to_numpy() > 1
    runs = runs[runs["task"].isin(levels["task"][varies].unique())]
    tracks, pooled = [], set()
    for name, pool in runs[runs["metric"] == "score"].groupby("track"):
        tasks = pool["task"].unique()
        shared = pool[pool.groupby("agent")["task"].transform("nunique") == len(tasks)]
        shared = on_shared_cells(shared)
        if shared["agent"].nunique() >= min(2, pool["agent"].nunique()):
            tracks.append(Track.of(str(name) if len(tasks) > 1 else tasks[0], shared))
            pooled |= set(tasks)
    tracks += task_tracks(runs[~runs["task"].isin(pooled)])
    return sorted((track for track in tracks if track.curves), key=lambda t: -len(t.tasks))


def task_tracks(runs: pd.DataFrame) -> list[Track]:
    """Return a track for each single task that varies a sweep."""
    tasks = ((str(name), on_shared_cells(task)) for name, task in runs.groupby("task"))
    tracks = (Track.of(name, task) for name, task in tasks if len(task))
    return [track for track in tracks if track.curves]


def _held(sweep: str) -> list[str]:
    return ["task", *(name for name in LEVEL if name != sweep)]


def _levels_on_curve(cells: pd.DataFrame, sweep: str) -> "pd.Series[int]":
    return cells.groupby(_held(sweep))[sweep].transform("nunique")


def _curves(cells: pd.DataFrame, sweep: str) -> Array:
    """Return the cells of each complete curve as (curves, levels), from most data to least.

    Levels correspond by their rank, since sizes differ between tasks. A curve with fewer levels
    than the longest repeats some, and keeps its two ends.
    """
    curve = cells.groupby([*_held(sweep), "seed"]).ngroup().to_numpy()
    lengths = np.bincount(curve)[curve]
    kept = np.flatnonzero((lengths > 1) & (lengths == _levels_on_curve(cells, sweep)))
    removed = cells[sweep].to_numpy(float) * (-1 if sweep in ADDING else 1)
    kept = kept[np.lexsort((removed[kept], curve[kept]))]
    _, starts, lengths = np.unique(curve[kept], return_index=True, return_counts=True)
    steps = np.linspace(0, lengths - 1, lengths.max(initial=0), axis=1).round().astype(int)
    return np.asarray(kept[starts[:, None] + steps])
