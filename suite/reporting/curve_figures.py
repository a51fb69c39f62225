"""Learning curves: scores, the scores of each grid point, and losses, against training steps."""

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

_MAX_STEPS, _MAX_SETTINGS_NAMED = 40, 16
_MIN_SEEDS_FOR_BANDS = 5  # with fewer, the bands are so wide that they hide the curves
_SHOWN = f"IQM over runs, with 95% intervals given {_MIN_SEEDS_FOR_BANDS} or more seeds"


def curve_figures(
    runs: pd.DataFrame, curves: pd.DataFrame | None, styles: Styles
) -> Iterator[tuple[str, Figure | None]]:
    """Yield each figure with its name, or None in its place if there is nothing to show."""
    if curves is None:
        yield from dict.fromkeys(("curves", "grid_curves", "losses")).items()
        return
    points = curves.merge(runs[[*RUN_KEY, "level", "metric", "baseline"]])
    points["result"] = points["score"].where(points["metric"] == "score", points["return"])
    defaults = points[points["setting"] == ""]
    yield "curves", _agents_figure(defaults, styles)
    yield "grid_curves", _grid_figure(points[points["setting"] != ""])
    yield "losses", _loss_figure(defaults, styles)


def learning_curve(points: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return, for each step, the IQM of the runs' latest values, with its interval.

    Runs may report at different steps. The curve starts once every run has reported, so that all
    its points summarise the same runs.
    """
    by_step = points.pivot(index=CELL, columns="step", values=column).dropna(how="all")
    by_step = by_step.ffill(axis=1).dropna(axis=1)
    shown = np.unique(np.linspace(0, by_step.shape[1] - 1, _MAX_STEPS).round().astype(int))
    steps = by_step.columns[shown] if by_step.size else by_step.columns[:0]
    summaries = [summarise(iqm, by_step.index.to_frame(), by_step[step]) for step in steps]
    return pd.DataFrame(summaries, steps, ["iqm", "low", "high"], dtype=float)


def _draw(axes: Axes, style: Style, points: pd.DataFrame, column: str) -> None:
    """Draw a learning curve, or a horizontal line for an agent that reports only once."""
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
    """Add the behaviour policy's line and the labels, and choose the scale of the step axis."""
    axes.axhline(points["baseline"].mean(), **REFERENCE)
    axes.set(title=wrapped(title), xlabel="training step", ylabel=points["metric"].iloc[0])
    longest = points.groupby([*CELL, "agent", "setting"])["step"].agg(["size", "max"])
    lengths = longest[longest["size"] > 1].groupby("agent")["max"].max()
    if lengths.empty:
        axes.set(xticks=[], xlabel="")
    elif lengths.max() > 10 * lengths.min() and points["step"].min() > 0:
        log_axis(axes, "x")


def _agents_figure(points: pd.DataFrame, styles: Styles) -> Figure | None:
    """Draw the agents' learning curves, with a panel for each task."""
    if points.empty:
        return None
    shown = {name: style for name, style in styles.items() if name in set(points["agent"])}
    title = f"{_SHOWN}. A horizontal line is an agent with only a final score"
    tasks = points.groupby("task")
    figure, grid = score_panels(len(tasks), shown, title)
    for axes, (name, task) in zip(grid, tasks, strict=True):
        for agent, agent_points in task.groupby("agent"):
            _draw(axes, styles[str(agent)], agent_points, "result")
        _label_steps(axes, task, str(name))
    return figure


def _grid_figure(points: pd.DataFrame) -> Figure | None:
    """Draw the learning curve of each grid point, with a panel for each task and agent."""
    if points.empty:
        return None
    grids = points.groupby(["task", "agent"])
    title = f"Each grid point: {_SHOWN}. The dotted line is the behaviour policy"
    figure, grid = panels(len(grids), title, across=2, width=5.5)
    for axes, ((task, agent), runs) in zip(grid, grids, strict=True):
        settings = runs.groupby("setting")
        looks = zip(sns.color_palette("husl", len(settings)), cycle("osD^vPX"))
        for (setting, setting_points), (colour, marker) in zip(settings, looks, strict=True):
            style = {"color": colour, "marker": marker, "markersize": 4, "label": setting}
            _draw(axes, style, setting_points, "result")
        _label_steps(axes, runs, f"{agent} on {task}")
        if len(settings) <= _MAX_SETTINGS_NAMED:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _loss_figure(points: pd.DataFrame, styles: Styles) -> Figure | None:
    """Draw a panel for each task and each training metric that changes during a run."""
    shown = []
    for name, task in points.groupby("task"):
        for column in (c for c in task.columns if c.startswith(METRIC)):
            changes = task.groupby([*CELL, "agent"])[column].transform("nunique") > 1
            if len(rows := task[changes.groupby(task["agent"]).transform("any")]):
                shown.append((str(name), column, rows))
    if not shown:
        return None
    figure, grid = panels(len(shown), f"Training metrics: {_SHOWN}")
    for axes, (name, column, task) in zip(grid, shown, strict=True):
        for agent, rows in task.groupby("agent"):
            _draw(axes, styles[str(agent)], rows, column)
        axes.set(title=wrapped(name), xlabel="training step", ylabel=column.removeprefix(METRIC))
        if task[column].min() > 0:
            log_axis(axes, "y")
    agents = {agent for *_, task in shown for agent in task["agent"]}
    legend(figure, {name: style for name, style in styles.items() if name in agents})
    return figure
