"""Figures of score and its lower tails against each sweep, and against measured coverage."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...envs.coverage.levels import AXES
from ...envs.coverage.measures import ESTIMATED_MEASURE
from ..analysis.scores import FEW_SEEDS, summarise, summarise_each
from ..analysis.statistics import iqm, tail_mean
from ..analysis.sweep_curves import TAILS, SweepCurve, sweep_curves
from .style import REFERENCE, Styles, legend, log_axis, panels, unjoined, wrapped

_TITLE = "IQM over seeds, with 95% intervals"
_CROWD = 10  # agents, past which a panel is drawn wider
_MANY = 8  # curves, past which panels are drawn smaller, and only the page has their tails
_MOST_PANELS = 40  # past which a figure is too large to read, and only the page has the curves
_MOST_COVERAGE_PANELS = 18  # they are larger
_LABEL_ROOM = 0.08  # of an axis, between one level's label and the next


def score_figures(runs: pd.DataFrame, styles: Styles) -> Iterator[tuple[str, Figure | None]]:
    """Each figure with its name, or None where these runs have nothing to show."""
    shown = {name: style for name, style in styles.items() if (runs["agent"] == name).any()}
    for sweep in AXES:
        curves = list(sweep_curves(runs, sweep))
        yield f"score_vs_{sweep}", _sweep_figure(curves, shown)
        yield f"cvar_vs_{sweep}", _tail_figure(curves, shown)
    yield "score_vs_coverage", _coverage_figure(runs, shown)


def score_panels(
    count: int, styles: Styles, title: str = _TITLE, across: int | None = None
) -> tuple[Figure, list[Axes]]:
    """Empty panels, with a legend of these agents and the behaviour."""
    crowded = len(styles) > _CROWD and count <= _MANY
    figure, grid = panels(count, title, across or 3 - crowded, width=6.0 if crowded else 4.0)
    legend(figure, {**styles, "behaviour": REFERENCE})
    figure.set_figheight(max(figure.get_figheight(), 0.23 * len(styles) + 1))
    return figure, grid


def _sweep_figure(curves: list[SweepCurve], styles: Styles) -> Figure | None:
    if not 0 < len(curves) <= _MOST_PANELS:
        return None
    few = min(curve.runs["seed"].nunique() for curve in curves) < FEW_SEEDS
    title, across = _TITLE + few * ". Dots are single seeds", 4 if len(curves) > _MANY else None
    figure, grid = score_panels(len(curves), styles, title, across)
    for axes, curve in zip(grid, curves, strict=True):
        _sweep_panel(axes, curve, styles, partial(summarise, iqm), with_seeds=few)
    return figure


def _tail_figure(curves: list[SweepCurve], styles: Styles) -> Figure | None:
    """A row for each curve that has enough seeds for its worst tenth to mean something."""
    curves = [curve for curve in curves if curve.runs["seed"].nunique() >= FEW_SEEDS]
    if not 0 < len(curves) <= _MANY:
        return None
    title = "The mean over seeds, and of the worst ones (CVaR). Bars are 95% intervals"
    figure, grid = score_panels(len(TAILS) * len(curves), styles, title, across=len(TAILS))
    for k, (axes, (curve, percent)) in enumerate(
        zip(grid, product(curves, TAILS.values()), strict=True)
    ):
        _sweep_panel(axes, curve, styles, partial(summarise, partial(tail_mean, percent=percent)))
        seeds, metric = curve.runs["seed"].nunique(), curve.runs["metric"].iloc[0]
        worst = f"{percent}% CVaR: the worst {math.ceil(seeds * percent / 100)} of {seeds}"
        axes.set_ylabel(f"mean {metric}" if percent == 100 else worst)
        if k % len(TAILS):
            axes.sharey(grid[k - k % len(TAILS)])
            axes.autoscale(axis="y")
    return figure


def _sweep_panel(
    axes: Axes,
    curve: SweepCurve,
    styles: Styles,
    summary: Callable[[pd.DataFrame], tuple[float, float, float]],
    *,
    with_seeds: bool = False,
) -> None:
    sweep, runs, levels, places = curve.sweep, curve.runs, curve.levels, curve.places
    agents = [agent for agent in styles if (runs["agent"] == agent).any()]
    # Behaviours are kinds and not amounts, so no line joins them.
    kinds = sweep == "behavior"
    room = 0.8 if kinds else 0.0  # on a numeric axis, a shifted point would tell another amount
    nudges = room * (np.arange(len(agents)) - (len(agents) - 1) / 2) / len(agents)
    for agent, nudge in zip(agents, nudges, strict=True):
        own, style = runs[runs["agent"] == agent], styles[agent]
        summaries = {level: summary(cell) for level, cell in own.groupby(sweep)}
        middle, low, high = np.array([summaries.get(level, [np.nan] * 3) for level in levels]).T
        axes.plot(places + nudge, middle, **(unjoined(style) if kinds else style))
        axes.vlines(places + nudge, low, high, color=style["color"], linewidth=1)
        if with_seeds:
            at = places[[levels.index(level) for level in own[sweep]]] + nudge
            axes.scatter(at, own["result"], s=4, color=style["color"], alpha=0.5, linewidths=0)
    behavior = runs.groupby(sweep)["baseline"].mean().loc[levels]
    if kinds:
        axes.hlines(behavior, places - 0.45, places + 0.45, **REFERENCE)
        axes.set_xticks(places, [level.replace("-", "\n") for level in levels])
        axes.xaxis.grid(False)
    else:
        axes.plot(places, behavior, **REFERENCE)
        has_room = np.diff(places, prepend=-np.inf) > _LABEL_ROOM * np.ptp(places)
        axes.set_xticks(places, np.where(has_room, [f"{level:,.7g}" for level in levels], ""))
    title = f"{wrapped(curve.task)}\n{wrapped(curve.held)}"
    axes.set(title=title, xlabel=AXES[sweep], ylabel=runs["metric"].iloc[0])


def _coverage_figure(runs: pd.DataFrame, styles: Styles) -> Figure | None:
    runs = runs.assign(width=runs["feature_width"].fillna(runs[ESTIMATED_MEASURE]))
    tasks = runs[runs["width"] > 0].groupby("task")
    tasks_shown = [(str(name), own) for name, own in tasks if own["level"].nunique() > 1]
    if not 0 < len(tasks_shown) <= _MOST_COVERAGE_PANELS:
        return None
    figure, grid = score_panels(
        len(tasks_shown), styles, f"{_TITLE}. A column of points is one level"
    )
    for axes, (name, task) in zip(grid, tasks_shown, strict=True):
        # Width is relative to n, so this is the uncertainty that is left at the level's own size.
        rows = task["transitions"].fillna(task["size"])
        places = (task["width"] / np.sqrt(rows)).groupby(task["level"]).median()
        summaries = pd.DataFrame(summarise_each(iqm, task, ["agent", "level"])).T
        for agent, own in summaries.groupby(level=0):
            at, style = places[own.index.get_level_values(1)], unjoined(styles[str(agent)])
            axes.plot(at, own[0], **style)
            axes.vlines(at, own[1], own[2], color=style["color"], linewidth=0.6)
        behavior = task.groupby("level")["baseline"].mean()
        axes.plot(places, behavior, "_", color=REFERENCE["color"], markersize=12)
        kind = "estimated " if task["feature_width"].isna().all() else ""
        xlabel = f"{kind}feature width / √n (more is worse coverage)"
        axes.set(title=wrapped(name), xlabel=xlabel, ylabel=task["metric"].iloc[0])
        log_axis(axes, "x")
    return figure
