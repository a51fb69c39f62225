"""Curves of results along one sweep, with the other sweeps held fixed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...envs.coverage.levels import AXES, Level
from ...envs.tasks.task import BY_BREADTH
from ...envs.types import Array
from ..storage.results import LEVEL
from .sampling import Sample
from .scores import summarise_each
from .statistics import Summary, mean, mean_height, tail_mean
from .tracks import SIZES

# The CVaR columns of cvar.csv, each with the percentage of the runs that it averages.
TAILS = {"mean": 100, "cvar_10": 10, "cvar_1": 1}


@dataclass(frozen=True)
class SweepCurve:
    """The runs of one task along which only `sweep` varies."""

    sweep: str
    runs: pd.DataFrame

    @property
    def task(self) -> str:
        return str(self.runs["task"].iloc[0])

    @property
    def levels(self) -> list[Any]:
        levels = sorted(self.runs[self.sweep].unique().tolist())
        if self.sweep == "behavior":
            levels.sort(key=lambda level: [*BY_BREADTH, level].index(level))
        return levels

    @property
    def positions(self) -> Array:
        """Each level's position on the axis: logarithmic for sizes, and even for behaviours."""
        if self.sweep == "behavior":
            return np.arange(len(self.levels), dtype=float)
        return np.log10(self.levels) if self.sweep in SIZES else np.array(self.levels)

    @property
    def fixed_sweeps(self) -> str:
        """The values of the other sweeps, as text for a title."""
        changes = Level(*self.runs[LEVEL].iloc[0]).changes
        shown = {name: f"{name} {value}" for name, value in changes.items()}
        shown |= {name: f"{changes[name]:,.0f} {AXES[name]}" for name in SIZES if name in changes}
        shown["behavior"] = changes["behavior"]
        return ", ".join(text for name, text in shown.items() if name != self.sweep)


def sweep_curves(runs: pd.DataFrame, sweep: str) -> Iterator[SweepCurve]:
    """Yield every curve with at least two levels of this sweep."""
    for _, curve_runs in runs.groupby(["task", *(name for name in LEVEL if name != sweep)]):
        if curve_runs[sweep].nunique() > 1:
            yield SweepCurve(sweep, curve_runs)


def area_table(protocols: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return auc.csv: the normalised area under each curve, over the seeds with every level."""
    rows = []
    for protocol, runs in protocols.items():
        for curve in (curve for sweep in AXES for curve in sweep_curves(runs, sweep)):
            levels, about = curve.levels, (protocol, curve.task, curve.sweep, curve.fixed_sweeps)
            table = curve.runs.pivot(index=["agent", "seed"], columns=curve.sweep, values="result")
            table = table[levels].dropna()
            areas = table.index.to_frame(index=False).merge(
                curve.runs.drop_duplicates(["agent", "seed"])
            )
            areas["result"] = mean_height(curve.positions, table.to_numpy())
            for agent, summary in sorted(summarise_each(mean, areas, ["agent"]).items()):
                rows.append((*about, agent, *summary[:3]))
    columns = ["protocol", "task", "sweep", "held", "agent", "area", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def cvar_table(protocols: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return cvar.csv: each agent's mean and CVaR at each level of each sweep."""
    rows = []
    for protocol, runs in protocols.items():
        curves = [curve for sweep in AXES for curve in sweep_curves(runs, sweep)]
        # A level lies on one curve for each sweep, so its summary is computed once for all of them.
        summaries = summarise_each(_tails, runs, ["task", "level", "agent"]) if curves else {}
        for curve in curves:
            about = protocol, curve.task, curve.sweep, curve.fixed_sweeps
            points = curve.runs[["agent", curve.sweep, "level"]].drop_duplicates()
            for agent, value, level in sorted(points.itertuples(index=False)):
                *summary, count = summaries[about[1], level, agent]
                shown = value if isinstance(value, str) else f"{value:.8g}"
                rows.append((*about, agent, shown, *np.array(summary).T.ravel(), count))
    tails = [name + end for name in TAILS for end in ("", "_low", "_high")]
    columns = ["protocol", "task", "sweep", "held", "agent", "level", *tails, "runs"]
    return pd.DataFrame(rows, columns=columns)


def _tails(sample: Sample, values: Array) -> Summary:
    estimates, lows, highs = np.transpose([tail_mean(sample, values, p) for p in TAILS.values()])
    return estimates, lows, highs
