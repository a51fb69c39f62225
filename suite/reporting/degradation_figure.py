"""The degradation figure: scores against coverage, with a row per track and a panel per sweep."""

import math
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from ...envs.coverage.measures import DISTANCE_MEASURE
from ...envs.types import Array
from ..analysis.degradation import ALL_SWEEPS, Degradation, differences
from ..analysis.sampling import Sample
from ..analysis.statistics import mean
from ..analysis.tracks import SIZES, Track
from .degradation_finding import headline_agents, track_title
from .style import REFERENCE, Style, Styles, markers_only

Width = Literal["column", "page"]
_TITLES = {
    "size": "dataset\nsize",
    "trajectories": "number of\nepisodes",
    "expert_share": "share of\nexpert data",
    "drop_best": "best episodes\nremoved",
    "drop_actions": "actions\nremoved",
    "hole_on_path": "on-path states\nremoved",
    "hole_off_path": "off-path states\nremoved",
}
_INCHES = {"column": 3.4, "page": 7.2}
_TRACKS_PER_FIGURE = {"column": 1, "page": 3}
_MAX_AGENTS, _MAX_ACROSS, _MAX_NAME_LENGTH = 6, 5, 24
_DPI, _LARGE, _SMALL, _LETTERS_PER_INCH = 220, 7.5, 7, 17.5
_FONTS: dict[Any, Any] = {
    **dict.fromkeys(("font.size", "axes.titlesize", "xtick.labelsize", "ytick.labelsize"), _SMALL),
    "axes.labelsize": _LARGE,
    **dict.fromkeys(("xtick.major.pad", "ytick.major.pad", "axes.labelpad"), 2),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("axes.linewidth", "grid.linewidth"), 0.6),
    "axes.titlepad": 3,
}


def agents_to_show(track: Track, focus: Sequence[str], highlight: Collection[str]) -> list[str]:
    """Choose the figure's agents. The first is the reference for the paired differences.

    Without a `focus`, they are the headline agents and then the best at the worst coverage.
    """
    chosen = [name for name in focus if name in track.agents]
    if len(chosen) < 2:
        at_worst = Degradation.by_sweep(track)[ALL_SWEEPS].at_worst.mean(axis=1)
        best_first = [track.agents[k] for k in np.argsort(-at_worst, kind="stable")]
        names = dict.fromkeys([*chosen, *headline_agents(track.agents), *best_first])
        chosen = [name for name in names if name in track.agents][:_MAX_AGENTS]
    return [name for name in dict.fromkeys([*highlight, *chosen]) if name in track.agents]


def figure_names(tracks: int, width: Width) -> list[str]:
    """Name the figures that this many tracks need. Those of `core` fit in one at a page's width."""
    count = math.ceil(tracks / _TRACKS_PER_FIGURE[width])
    return ["degradation" + f"_{k + 1}" * bool(k) for k in range(count)]


def degradation_figures(
    tracks: Sequence[Track],
    styles: Styles,
    focus: Sequence[str] = (),
    highlight: Collection[str] = (),
    width: Width = "page",
    size_names: Sequence[str] = (),
) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its name.

    A track has a row, with a summary of all its sweeps, and then each sweep's scores and paired
    differences.
    """
    rows = [
        _Row(track, agents_to_show(track, focus, highlight), styles, width, size_names)
        for track in map(Track.balanced, tracks)
    ]
    step = _TRACKS_PER_FIGURE[width]
    for k, name in enumerate(figure_names(len(rows), width)):
        with matplotlib.rc_context(_FONTS):
            figure = _figure(rows[k * step : (k + 1) * step], _INCHES[width])
        yield name, figure


def _figure(rows: Sequence["_Row"], inches: float) -> Figure:
    heights = [row.height for row in rows]
    figure = Figure(figsize=(inches, sum(heights) + 0.3), dpi=_DPI, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.025, h_pad=0.025, wspace=0.02, hspace=0.02)  # type: ignore[union-attr, call-arg]
    parts = figure.subfigures(len(rows), squeeze=False, height_ratios=heights, hspace=0.03)
    notes = [n for row, part in zip(rows, parts.ravel(), strict=True) for n in row.draw(part)]
    note = " ".join([*dict.fromkeys(notes), "The dotted line is the dataset's own mean score."])
    figure.supxlabel(_wrapped(note, inches), fontsize=_LARGE, color="0.3")
    for axes in figure.axes:  # ticks are made when drawn, by which time the theme has returned
        axes.tick_params(labelsize=_SMALL, length=0, pad=2, grid_linewidth=0.6)
    return figure


@dataclass(frozen=True)
class _Row:
    """One track's part of the figure. At a column's width, its sweeps run down the page."""

    track: Track
    agents: Sequence[str]
    styles: Styles
    width: Width
    size_names: Sequence[str]

    @property
    def height(self) -> float:
        """The height in inches."""
        if self.width == "page":
            return max(0.6 + 2.85 * self._down, 1.5 + 0.25 * len(self.agents))
        return 0.9 + self._summary_inches + 1.15 * self._down

    def draw(self, figure: SubFigure) -> list[str]:
        """Draw the row, and return the sentences that explain it."""
        if self.width == "page":
            ratios = [self._summary_inches, _INCHES["page"] - self._summary_inches]
            summary, panels = figure.subfigures(1, 2, squeeze=False, width_ratios=ratios).flat
        else:
            ratios = [self._summary_inches, 0.4 + 1.15 * self._down]
            summary, panels = figure.subfigures(2, squeeze=False, height_ratios=ratios).flat
        has_bars = self._summary(summary)
        for sweep, pair in zip(self.track.curves, self._grid(panels), strict=True):
            self._sweep(sweep, *pair)
        inches = _INCHES[self.width]
        panels.supxlabel(_wrapped(self._axis_label(), inches), fontsize=_LARGE)
        title = _wrapped(track_title(self.track), 0.7 * inches)
        figure.suptitle(title, fontsize=9, weight="bold", x=0.005, ha="left")
        reference = _shortened(self.agents[0])
        paired = f" of the paired difference from {reference}" * (len(self.agents) > 1)
        notes = [f"Bars are 95% intervals{paired}."] * has_bars
        if self._outlier:
            omitted = _shortened(self._outlier)
            notes.append(f"The panels of differences omit {omitted}, which is off their scale.")
        return notes

    @property
    def _down(self) -> int:
        """The number of rows of sweeps."""
        return math.ceil(len(self.track.curves) / (_MAX_ACROSS if self.width == "page" else 1))

    @property
    def _across(self) -> int:
        return math.ceil(len(self.track.curves) / self._down)

    @property
    def _summary_inches(self) -> float:
        """The summary's width on a page, or its height in a column."""
        if self.width == "page":
            longest = max(len(_shortened(name)) for name in self.agents)
            return max(1.4 + 0.055 * longest, _INCHES["page"] / (self._across + 1.5))
        return 0.6 + 0.125 * len(self.agents)

    @property
    def _rows(self) -> list[int]:
        return [self.track.agents.index(name) for name in self.agents]

    def _axis_label(self) -> str:
        if np.isnan([self.track.coverage(sweep)[0] for sweep in self.track.curves]).all():
            return "the sweep's level (coverage was not measured)"
        if self.track.cells[DISTANCE_MEASURE].notna().all():
            return "the distance from a good policy to the data (further right is worse coverage)"
        is_estimated = self.track.cells["feature_width"].isna().all()
        policy = "a good policy, estimated" if is_estimated else "the optimal policy"
        return f"u, the uncertainty under {policy} (further right is worse coverage)"

    def _grid(self, figure: SubFigure) -> list[list[Axes]]:
        """Create each sweep's axes: for its scores, and for its differences if there are any."""
        count, across, parts = len(self.track.curves), self._across, 1 + (len(self.agents) > 1)
        if self.width == "page":
            grid = figure.subplots(parts * self._down, across, squeeze=False)
            grid = grid.reshape(-1, parts, across).transpose(0, 2, 1).reshape(-1, parts)
        else:
            grid = figure.subplots(count, parts, squeeze=False)
        for axes in grid[count:].ravel():
            axes.remove()
        labels = f"mean {self.track.metric}", f"minus {_shortened(self.agents[0])}"
        for k, pair in enumerate(grid[:count]):
            for axes, first, label in zip(pair, grid[0], labels, strict=False):
                axes.sharey(first)
                axes.tick_params(labelleft=k % across == 0)
                axes.set_ylabel("" if k % across else label)
        grid[0, 0].yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        grid[0, -1].yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        return [list(pair) for pair in grid[:count]]

    def _summary(self, figure: SubFigure) -> bool:
        """Draw each agent's drop and worst score over all the sweeps, which is the legend too.

        Return whether there are intervals.
        """
        measured, rows = Degradation.by_sweep(self.track)[ALL_SWEEPS], self._rows
        sample, count = measured.sample, len(self.track.curves)
        order = np.argsort(measured.drop[rows] @ sample.weights, kind="stable")
        quantities = {
            "drop, from best to\nworst coverage": measured.drop[rows],
            f"{self.track.metric} at the\nworst coverage": measured.at_worst[rows],
        }
        grid = figure.subplots(*((2, 1) if self.width == "page" else (1, 2)), sharey=True)
        has_bars = False
        for axes, (title, values) in zip(grid, quantities.items(), strict=True):
            means, lows, highs = mean(sample, values)
            if len(rows) > 1:
                lows, highs = np.array(differences(sample, values))[1:, :, 0] + means[0]
                axes.axvline(means[0], color=self.styles[self.agents[0]]["color"], linewidth=0.7)
            for y, k in enumerate(order):
                style = markers_only(self.styles[self.agents[k]], markersize=4)
                axes.plot([lows[k], highs[k]], [y, y], color=style["color"], linewidth=1.4)
                axes.plot(means[k], y, **style)
                at: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "va": "center"}
                axes.annotate(f" {means[k]:z.1f} ".replace("-", "−"), (1, y), **at)
            has_bars |= bool(np.isfinite(lows).any())
            axes.set_title(title, weight="bold")
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.margins(x=0.08)
        grid[0].set_yticks(range(len(order)), [_shortened(self.agents[k]) for k in order])
        grid[0].set_ylim(len(order) - 0.4, -0.6)
        if count > 1:
            figure.supxlabel(f"mean of {count} sweeps", fontsize=_LARGE)
        return has_bars

    @cached_property
    def _results(self) -> dict[str, tuple[Sample, Array]]:
        """Each sweep's sampling design, and its results as (agents, levels, replicates)."""
        track, scores = self.track, self.track.scores[self._rows]
        return {sweep: track.sampled(track.along(sweep, scores)) for sweep in track.curves}

    @cached_property
    def _outlier(self) -> str | None:
        """An agent so far from the reference that its differences would flatten all the others'."""
        gaps = [(values - values[0]) @ sample.weights for sample, values in self._results.values()]
        distances = np.abs(np.hstack(gaps)).mean(axis=1)
        if len(distances) < 4 or distances.max() <= 2 * np.sort(distances)[-2]:
            return None
        return self.agents[int(distances.argmax())]

    def _sweep(self, sweep: str, scores: Axes, gaps: Axes | None = None) -> None:
        """Draw one sweep: the mean scores, and each agent's difference from the reference.

        The agents' means alone set the limits, so a long bar or a poor dataset runs off the panel.
        """
        u, (sample, values) = self.track.coverage(sweep), self._results[sweep]
        x = np.arange(len(u)) if np.isnan(u).any() else u
        behavior = self.track.level_means(sweep, self.track.column("baseline"))
        style: Style = REFERENCE | {"linewidth": 0.9}
        scores.add_artist(Line2D(x, behavior, **style))
        if np.isfinite(behavior).any():
            scores.update_datalim([(x[0], np.nanmax(behavior))])
        for k, name in enumerate(self.agents):
            style = self.styles[name] | {"markersize": 2.6, "linewidth": 1, "zorder": 3 + (not k)}
            scores.plot(x, values[k] @ sample.weights, **style)
            if name == self._outlier:
                continue
            axes = gaps or scores
            middle, low, high = mean(sample, values[k] - values[0] * (gaps is not None))
            # Agents are moved apart by about a bar's width, so that bars don't hide each other.
            shift = 1.1 * (k - len(self.agents) / 2) * bool(k)
            moved = offset_copy(axes.transData, axes.get_figure(root=True), shift, units="points")
            style |= {"marker": style["marker"] if k else "", "transform": moved}
            axes.add_artist(Line2D(x, middle, **style))
            ends = np.column_stack([low, high, low * np.nan]).ravel()
            bars: Style = {"color": style["color"], "linewidth": 0.6, "alpha": 0.75}
            axes.add_artist(Line2D(x.repeat(3), ends, transform=moved, in_layout=False, **bars))
            axes.update_datalim(np.column_stack([x, middle]))
        self._ticks(x, x is u, scores, gaps)
        self._title(sweep, scores, gaps)

    def _ticks(self, x: Array, is_measured: bool, scores: Axes, gaps: Axes | None) -> None:
        """Give the lowest and the highest u, below the panels that have none beneath them."""
        for axes in filter(None, (scores, gaps)):
            axes.margins(x=0.08, y=0.3 if axes is (gaps or scores) else 0.05)
            axes.xaxis.grid(False)
            axes.set_xticks([])
            if is_measured and (axes is (gaps or scores) or self.width == "column"):
                axes.set_xticks(x[[0, -1]], [f"{end:#.2g}" for end in x[[0, -1]]])
                for label, side in zip(axes.get_xticklabels(), ("left", "right"), strict=True):
                    label.set(ha=side)

    def _title(self, sweep: str, scores: Axes, gaps: Axes | None) -> None:
        """Put the sweep's name and its two end levels above the panels."""
        is_page = self.width == "page"
        inches = 0.8 * (_INCHES["page"] - self._summary_inches) / self._across if is_page else 1.3
        title, levels = (
            _TITLES[sweep],
            self._end_levels(sweep, round(_LETTERS_PER_INCH * 1.2 * inches)),
        )
        title = title if inches < 1.25 else title.replace("\n", " ")
        if is_page or not gaps:
            scores.set_title(title, weight="bold", pad=11)
            place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
            scores.annotate(levels, (0.5, 1), (0, 3), ha="center", color="0.3", **place)
        else:
            scores.set_title(title, weight="bold")
            gaps.set_title(levels, color="0.3")

    def _end_levels(self, sweep: str, max_length: int) -> str:
        """Name the best and the worst covered level: by value or, if tasks differ, by size."""
        values = self.track.column(sweep)[self.track.curves[sweep]]
        ends = values[:, [0, -1]]
        if sweep not in SIZES:
            ranges = zip(100 * ends.min(axis=0), 100 * ends.max(axis=0), strict=True)
            return " to ".join("–".join(dict.fromkeys(f"{x:.3g}" for x in r)) + "%" for r in ranges)
        if (ends == ends[0]).all():
            return " to ".join(f"{value:,.0f}" for value in ends[0])
        if sweep == "size" and len(self.size_names) == values.shape[1]:
            ranks = values.sum(axis=0).argsort().argsort()
            best, worst = self.size_names[ranks[0]], self.size_names[ranks[-1]]
            unit = " " + worst.partition(" ")[2]
            if len(text := f"{best.removesuffix(unit)} to {worst}") <= max_length:
                return text
        fractions = np.median(ends / values.max(axis=1, keepdims=True), axis=0)
        return " to ".join("all" if x == 1 else f"1/{float(f'{1 / x:.2g}'):g}" for x in fractions)


def _shortened(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, round(_LETTERS_PER_INCH * inches))
