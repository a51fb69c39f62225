"""Figures of score against each sweep and against steps, drawn from the tables alone."""

import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..envs.task import EXPLORATION
from .leaderboard import metric_of, summarise
from .results import RUN_KEY

#: Each sweep, the level that is held fixed beside it, and its axis label.
_SWEEPS = {
    "size": ("behavior", "transitions"),
    "behavior": ("size", "behaviour, from uniform to narrow"),
}
_PALETTE = sns.color_palette("colorblind")
_COLOURS = {
    **{"bcp": 0, "bcp-neural": 9, "atac": 5, "pevi": 1, "cql": 2, "bcq": 4},
    **{"iql": 8, "td3bc": 6, "fqi": 3, "bc": 7},
}
_MARKERS = "osD^vPX<>*"
_BEHAVIOR_STYLE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}
_PANELS_ACROSS = 3
_Styles = dict[str, dict[str, Any]]
_Draw = Callable[[Axes, pd.DataFrame, _Styles], None]


def draw_figures(runs: pd.DataFrame, curves: pd.DataFrame | None, folder: Path) -> list[Path]:
    """A figure for each sweep that has more than one level, and one of the learning curves."""
    runs = runs[runs["status"] != "skipped"]
    figures: dict[str, tuple[list[pd.DataFrame], _Draw]] = {
        f"score_vs_{sweep}.png": (
            [panel for _, panel in runs.groupby(["task", fixed]) if panel[sweep].nunique() > 1],
            partial(_sweep_panel, sweep),
        )
        for sweep, (fixed, _) in _SWEEPS.items()
    }
    figures["curves.png"] = [], _curve_panel
    if curves is not None:
        joined = curves.merge(runs[[*RUN_KEY, "behavior_return", "behavior_score"]])
        figures["curves.png"] = [panel for _, panel in joined.groupby("task")], _curve_panel
    styles = _styles(sorted(set(runs["agent"])))
    theme = sns.axes_style("whitegrid") | sns.plotting_context("paper", font_scale=1.1)
    for name, (panels, draw) in figures.items():
        (folder / name).unlink(missing_ok=True)  # it would show an earlier table
        if panels:
            with matplotlib.rc_context(theme | {"text.parse_math": False}):
                _figure(panels, draw, styles).savefig(folder / name, dpi=130)
    return [folder / name for name, (panels, _) in figures.items() if panels]


def _styles(agents: Sequence[str]) -> _Styles:
    """Built-in agents keep their colour and marker in every figure."""
    taken = {_COLOURS.get(agent) for agent in agents}
    free_first = sorted(range(len(_PALETTE)), key=taken.__contains__)
    spare = cycle(product(["--", "-.", (0, (1, 1))], free_first))
    styles = {}
    for agent in sorted(agents, key=lambda name: [*_COLOURS, name].index(name)):
        line, k = ("-", _COLOURS[agent]) if agent in _COLOURS else next(spare)
        styles[agent] = {"color": _PALETTE[k], "marker": _MARKERS[k], "linestyle": line}
    return styles


def _figure(panels: Sequence[pd.DataFrame], draw: _Draw, styles: _Styles) -> Figure:
    across = min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(4.0 * across + 1.6, 3.3 * down + 0.3), layout="constrained")
    for k, panel in enumerate(panels, start=1):
        draw(figure.add_subplot(down, across, k), panel, styles)
    shown = [agent for agent in styles if any((panel["agent"] == agent).any() for panel in panels)]
    handles = [
        Line2D([], [], **style) for style in (*map(styles.__getitem__, shown), _BEHAVIOR_STYLE)
    ]
    figure.legend(handles, [*shown, "behaviour"], loc="outside right center", frameon=False)
    figure.suptitle("IQM over seeds, with 95% bootstrap intervals", fontsize="medium")
    return figure


def _curve_panel(axes: Axes, points: pd.DataFrame, styles: _Styles) -> None:
    metric = metric_of(points)
    for agent, own in points.groupby("agent"):
        # A step that only some runs report would be a summary of other runs than its neighbours.
        counts = own["step"].value_counts()
        steps = sorted(counts.index[counts == counts.max()])
        summaries = [summarise(own[own["step"] == step], metric) for step in steps]
        middle, low, high = np.array(summaries).T
        style = styles[str(agent)]
        axes.plot(steps, middle, markersize=3.5, **style)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.1, linewidth=0)
    axes.axhline(points[f"behavior_{metric}"].mean(), **_BEHAVIOR_STYLE)
    axes.set(title=textwrap.fill(points["task"].iloc[0], 44), xlabel="step", ylabel=metric)


def _sweep_panel(sweep: str, axes: Axes, runs: pd.DataFrame, styles: _Styles) -> None:
    (fixed, label), metric = _SWEEPS[sweep], metric_of(runs)
    levels = sorted(set(runs[sweep]))
    if sweep == "behavior":
        levels.sort(key=lambda level: [*EXPLORATION, level].index(level))
    places = np.log10(levels) if sweep == "size" else np.arange(len(levels), dtype=float)
    agents = [agent for agent in styles if (runs["agent"] == agent).any()]
    nudges = (np.arange(len(agents)) - (len(agents) - 1) / 2) / len(agents)
    for agent, nudge in zip(agents, 0.45 * np.diff(places).min() * nudges, strict=True):
        own = runs[runs["agent"] == agent].groupby(sweep)
        summaries = {level: summarise(cell, metric) for level, cell in own}
        middle, low, high = np.array([summaries.get(level, [np.nan] * 3) for level in levels]).T
        # Behaviours are kinds and not amounts, so no line joins them.
        style: dict[str, Any] = styles[agent] | ({} if sweep == "size" else {"linestyle": ""})
        axes.plot(places + nudge, middle, markersize=4.5, **style)
        axes.vlines(places + nudge, low, high, color=style["color"], linewidth=1)
    behavior = runs.groupby(sweep)[f"behavior_{metric}"].mean()[levels]
    if sweep == "size":
        axes.plot(places, behavior, **_BEHAVIOR_STYLE)
        axes.set_xticks(places, [f"{level:,.0f}" for level in levels])
    else:
        axes.hlines(behavior, places - 0.35, places + 0.35, **_BEHAVIOR_STYLE)
        axes.set_xticks(places, [level.replace("-", "\n") for level in levels])
        axes.xaxis.grid(False)
    held = runs[fixed].iloc[0]
    subtitle = f"{held:,.0f} transitions" if fixed == "size" else f"{held} data"
    axes.set(
        title=f"{textwrap.fill(runs['task'].iloc[0], 44)}\n{subtitle}", xlabel=label, ylabel=metric
    )
