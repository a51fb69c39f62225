"""The map as a figure: a grid for each task, coloured by the best kind of pessimism."""

import math
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from ..analysis.kinds import in_order
from ..analysis.regimes import Standing, TaskMap, is_worth_a_map
from .style import kind_colour, tint

MAP_CAPTION = (
    "Each square names the kind of pessimism with the best mean score, and gives that score. Dots "
    "are kinds that are tied with it, and the last line is what the others lose. A square is white "
    "if having no pessimism is tied too, or if all kinds are."
)
# In inches: a square, the room for labels to a grid's left and above it, and the figure's width.
_SQUARE_WIDTH, _SQUARE_HEIGHT, _LEFT, _ABOVE, _WIDEST = 1.15, 0.6, 1.1, 0.6, 12.7
_CAPTION, _LEGEND = 0.55, 0.5


def regime_colour(regime: list[Standing]) -> str:
    tied = [standing.kind for standing in regime if standing.tied]
    return tint(
        kind_colour(regime[0].kind), 0.0 if "none" in tied or len(tied) == len(regime) else 0.4
    )


def losses(regime: list[Standing]) -> str:
    """The range of what the kinds that aren't tied lose."""
    lost = [standing.regret for standing in regime if not standing.tied]
    ends = dict.fromkeys(f"−{x:.0f}" if x >= 1 else f"−{x:.1g}" for x in lost[:1] + lost[-1:])
    return " to ".join(ends) or "all tied"


def map_figure(maps: list[TaskMap]) -> Figure | None:
    if not is_worth_a_map(maps):
        return None
    corners, width, height = _layout(maps)
    figure = Figure(figsize=(width, height))
    caption = textwrap.fill(MAP_CAPTION, round(13 * width))
    figure.text(0.5, 1 - 0.08 / height, caption, ha="center", va="top")
    for own, (left, top) in zip(maps, corners, strict=True):
        across, down = len(own.sizes) * _SQUARE_WIDTH, len(own.behaviors) * _SQUARE_HEIGHT
        box = left / width, 1 - (top + down) / height, across / width, down / height
        _draw_task(figure.add_axes(box), own)
    kinds = in_order({s.kind for own in maps for regime in own.regimes.values() for s in regime})
    dots = [Line2D([], [], marker="o", markersize=8, lw=0, color=kind_colour(k)) for k in kinds]
    in_a_row = math.ceil(len(kinds) / math.ceil(1.5 * len(kinds) / width))
    figure.legend(dots, kinds, loc="lower center", ncols=in_a_row, frameon=False)
    return figure


def _layout(maps: list[TaskMap]) -> tuple[list[tuple[float, float]], float, float]:
    """Grids go side by side while they fit. Returns their top left corners, and the whole size."""
    corners, right, top, bottom, width = [], 0.0, _CAPTION, _CAPTION, 9.0
    for own in maps:
        across = max(len(own.sizes) * _SQUARE_WIDTH, min(0.085 * len(own.task), 4.0))
        if right + _LEFT + across > _WIDEST:
            right, top = 0.0, bottom
        corners.append((right + _LEFT, top + _ABOVE))
        right += _LEFT + across
        bottom = max(bottom, top + _ABOVE + len(own.behaviors) * _SQUARE_HEIGHT)
        width = max(width, right + 0.15)
    return corners, width, bottom + _LEGEND


def _draw_task(axes: Axes, own: TaskMap) -> None:
    sizes, behaviors = own.sizes, own.behaviors
    for (behavior, size), regime in own.regimes.items():
        x, y, best = sizes.index(size), behaviors.index(behavior), regime[0]
        axes.add_patch(Rectangle((x, y), 1, 1, fc=regime_colour(regime), ec="0.6", clip_on=False))
        axes.text(x + 0.5, y + 0.21, best.kind, ha="center", va="center", size=8, weight="bold")
        axes.text(x + 0.07, y + 0.52, f"{best.mean:.0f}", va="center", size=11)
        tied = [standing.kind for standing in regime[1:] if standing.tied]
        places = [x + 0.91 - 0.095 * k for k in range(len(tied))]
        colours = [kind_colour(kind) for kind in tied]
        axes.scatter(places, [y + 0.51] * len(tied), s=46, c=colours, edgecolors="white", zorder=3)
        axes.text(x + 0.5, y + 0.83, losses(regime), ha="center", va="center", size=8, color="0.25")
    axes.set_xticks([k + 0.5 for k in range(len(sizes))], [f"{size:,}" for size in sizes])
    names = [textwrap.fill(behavior, 13) for behavior in behaviors]
    axes.set_yticks([k + 0.5 for k in range(len(names))], names, size=8.5)
    axes.set(xlim=(0, len(sizes)), ylim=(len(behaviors), 0))
    axes.set_title(own.task[:46], loc="left", weight="bold")
    axes.text(0, -0.07, f"{own.unit}:", ha="right", size=8.5, color="0.4")
    axes.tick_params(labeltop=True, labelbottom=False, pad=0)
    axes.set_frame_on(False)
    axes.grid(False)
