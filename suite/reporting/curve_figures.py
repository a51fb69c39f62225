"""Figures against training steps: the score, the score at each point of a grid, and the losses."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..analysis.scores import CELL, summarise
from ..analysis.statistics import iqm
from ..storage.results import METRIC, RUN_KEY
from .figures import score_panels
from .style import REFERENCE, Style, Styles, band, legend, log_axis, panels, wrapped

_MOST_STEPS, _MOST_SETTINGS_NAMED, _MOST_LINES = 40, 16, 12
_MIN_SEEDS_FOR_BANDS = 5  # with fewer, they are so wide that they hide the curves
_SHOWN = f"IQM over runs, with 95% intervals from {_MIN_SEEDS_FOR_BANDS} seeds up"


def curve_figures(
    runs: pd.DataFrame, curves: pd.DataFrame | None, styles: Styles
) -> Iterator[tuple[str, Figure | None]]:
    """Each figure with its name, or None where these runs have nothing to show."""
    if curves is None:
        yield from dict.fromkeys(("curves", "grid_curves", "losses")).items()
        return
    points = curves.merge(runs[[*RUN_KEY, "level", "metric", "baseline"]])
    points["result"] = points["score"].where(points["metric"] == "score", points["return"])
    as_given = points[points["setting"] == ""]
    yield "curves", _agents_figure(as_given, styles)
    yield "grid_curves", _grid_figure(points[points["setting"] != ""])
    yield "losses", _loss_figure(as_given, styles)


def learning_curve(points: pd.DataFrame, column: str) -> pd.DataFrame:
    """At each step, the IQM of every run's latest report, and the ends of its interval.

    Runs may report at different steps. The curve starts once they all have, so that each of its
    points summarises the same runs.
    """
    by_step = points.pivot(index=CELL, columns="step", values=column).dropna(how="all")
    by_step = by_step.ffill(axis=1).dropna(axis=1)
    shown = np.unique(np.linspace(0, by_step.shape[1] - 1, _MOST_STEPS).round().astype(int))
    steps = by_step.columns[shown] if by_step.size else by_step.columns[:0]
    summaries = [summarise(iqm, by_step.index.to_frame(), by_step[step]) for step in steps]
    return pd.DataFrame(summaries, steps, ["iqm", "low", "high"], dtype=float)


def _draw(axes: Axes, style: Style, points: pd.DataFrame, column: str) -> None:
    """An agent that reports only its final policy is a level line."""
    curve = learning_curve(points, column)
    if points["seed"].nunique() < _MIN_SEEDS_FOR_BANDS:
        curve[["low", "high"]] = np.nan
    if len(curve) == 1:
        middle, low, high = curve.iloc[0]
        ends: Style = {"transform": axes.get_yaxis_transform(), "markevery": [1]}
        axes.plot([0, 0.98, 1], [middle] * 3, **style, **ends)
        axes.update_datalim([(0, middle)], updatex=False)
        if np.isfinite([low, high]).all():
            axes.axhspan(low, high, color=style["color"], alpha=0.12, linewidth=0)
        axes.autoscale_view()
    elif len(curve):
        band(axes, style, curve.index, *curve.to_numpy().T)


def _label_steps(axes: Axes, points: pd.DataFrame, title: str) -> None:
    axes.axhline(points["baseline"].mean(), **REFERENCE)
    axes.set(title=wrapped(title), xlabel="step", ylabel=points["metric"].iloc[0])
    longest = points.groupby([*CELL, "agent", "setting"])["step"].agg(["size", "max"])
    lengths = longest[longest["size"] > 1].groupby("agent")["max"].max()
    if lengths.empty:
        axes.set(xticks=[], xlabel="")
    elif lengths.max() > 10 * lengths.min() and points["step"].min() > 0:
        log_axis(axes, "x")


def _agents_figure(points: pd.DataFrame, styles: Styles) -> Figure | None:
    if points.empty:
        return None
    shown = {name: style for name, style in styles.items() if name in set(points["agent"])}
    title = f"{_SHOWN}. An agent that reports only at its end is a level line"
    is_crowded = points.groupby("task")["agent"].transform("nunique") > _MOST_LINES
    is_partial = points.groupby("agent")["task"].transform("nunique") < points["task"].nunique()
    apart = points["task"] + ": agents that skip some tasks"
    tasks = points.groupby(apart.where(is_crowded & is_partial, points["task"]))
    figure, grid = score_panels(len(tasks), shown, title)
    for axes, (name, task) in zip(grid, tasks, strict=True):
        for agent, own in task.groupby("agent"):
            _draw(axes, styles[str(agent)], own, "result")
        _label_steps(axes, task, str(name))
    return figure


def _grid_figure(points: pd.DataFrame) -> Figure | None:
    if points.empty:
        return None
    grids = points.groupby(["task", "agent"])
    title = f"Each point of a grid: {_SHOWN}. Dots mark the behaviour"
    figure, grid = panels(len(grids), title, across=2, width=5.5)
    for axes, ((task, agent), runs) in zip(grid, grids, strict=True):
        settings = runs.groupby("setting")
        looks = zip(sns.color_palette("husl", len(settings)), cycle("osD^vPX"))
        for (setting, own), (colour, marker) in zip(settings, looks, strict=True):
            style = {"color": colour, "marker": marker, "markersize": 4, "label": setting}
            _draw(axes, style, own, "result")
        _label_steps(axes, runs, f"{agent} on {task}")
        if len(settings) <= _MOST_SETTINGS_NAMED:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _loss_figure(points: pd.DataFrame, styles: Styles) -> Figure | None:
    """A panel for each task and each reported number that changes in the course of a run."""
    shown = []
    for name, task in points.groupby("task"):
        for column in (c for c in task.columns if c.startswith(METRIC)):
            changes = task.groupby([*CELL, "agent"])[column].transform("nunique") > 1
            if len(own := task[changes.groupby(task["agent"]).transform("any")]):
                shown.append((str(name), column, own))
    if not shown:
        return None
    figure, grid = panels(len(shown), f"What agents report: {_SHOWN}")
    for axes, (name, column, task) in zip(grid, shown, strict=True):
        for agent, own in task.groupby("agent"):
            _draw(axes, styles[str(agent)], own, column)
        axes.set(title=wrapped(name), xlabel="step", ylabel=column.removeprefix(METRIC))
        if task[column].min() > 0:
            log_axis(axes, "y")
    agents = {agent for *_, task in shown for agent in task["agent"]}
    legend(figure, {name: style for name, style in styles.items() if name in agents})
    return figure
