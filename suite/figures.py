"""Figures of score against each sweep, drawn from the table of runs alone."""

import math
import textwrap
from collections.abc import Sequence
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

#: Each sweep, the level that is held fixed beside it, and its axis label.
_SWEEPS = {
    "size": ("behavior", "transitions"),
    "behavior": ("size", "behaviour, from uniform to narrow"),
}
_PALETTE = sns.color_palette("colorblind")
_COLOURS = {"bcp": 0, "pevi": 1, "cql": 2, "bcq": 4, "fqi": 3, "bc": 7}
_MARKERS = "osD^vPX<>*"
_BEHAVIOR_STYLE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}
_PANELS_ACROSS = 3


def draw_figures(runs: pd.DataFrame, folder: Path) -> list[Path]:
    """A figure for each sweep that has more than one level, with a panel for each task."""
    runs = runs[runs["status"] != "skipped"]
    styles = _styles(sorted(set(runs["agent"])))
    drawn = []
    for sweep, (fixed, _) in _SWEEPS.items():
        path = folder / f"score_vs_{sweep}.png"
        panels = [panel for _, panel in runs.groupby(["task", fixed]) if panel[sweep].nunique() > 1]
        if not panels:
            path.unlink(missing_ok=True)  # it would show an earlier table
            continue
        theme = sns.axes_style("whitegrid") | sns.plotting_context("paper", font_scale=1.1)
        with matplotlib.rc_context(theme | {"text.parse_math": False}):
            _figure(panels, sweep, styles).savefig(path, dpi=130)
        drawn.append(path)
    return drawn


def _styles(agents: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Built-in agents keep their colour and marker in every figure."""
    free = [k for k in range(len(_PALETTE)) if k not in _COLOURS.values()]
    spare = cycle(product(["--", "-.", (0, (1, 1))], free + list(_COLOURS.values())))
    styles = {}
    for agent in sorted(agents, key=lambda name: [*_COLOURS, name].index(name)):
        line, k = ("-", _COLOURS[agent]) if agent in _COLOURS else next(spare)
        styles[agent] = {"color": _PALETTE[k], "marker": _MARKERS[k], "linestyle": line}
    return styles


def _figure(
    panels: Sequence[pd.DataFrame], sweep: str, styles: dict[str, dict[str, Any]]
) -> Figure:
    across = min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(4.0 * across + 1.6, 3.3 * down + 0.3), layout="constrained")
    for k, panel in enumerate(panels, start=1):
        _panel(figure.add_subplot(down, across, k), panel, sweep, styles)
    shown = [agent for agent in styles if any((panel["agent"] == agent).any() for panel in panels)]
    handles = [
        Line2D([], [], **style) for style in (*map(styles.__getitem__, shown), _BEHAVIOR_STYLE)
    ]
    figure.legend(handles, [*shown, "behaviour"], loc="outside right center", frameon=False)
    figure.suptitle("IQM over seeds, with 95% bootstrap intervals", fontsize="medium")
    return figure


def _panel(axes: Axes, runs: pd.DataFrame, sweep: str, styles: dict[str, dict[str, Any]]) -> None:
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
