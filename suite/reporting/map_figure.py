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
    "Each cell names the kind of pessimism with the best mean score, and gives that score. Dots "
    "are kinds that are tied with it. The last line is what the other kinds lose. A cell is white "
    "if no kind loses over 5 points."
)
_LITTLE = 5.0
_CELL_WIDTH, _CELL_HEIGHT = 1.18, 0.66  # inches


def cell_colour(cell: list[Standing]) -> str:
    return tint(kind_colour(cell[0].kind), 0.0 if cell[-1].regret <= _LITTLE else 0.36)


def losses(cell: list[Standing]) -> str:
    """The range of what the kinds that aren't tied lose."""
    lost = [standing.regret for standing in cell if not standing.tied]
    ends = dict.fromkeys(f"−{x:.0f}" if x >= 1 else f"−{x:.1g}" for x in lost[:1] + lost[-1:])
    return " to ".join(ends) or "all tied"


def map_figure(maps: list[TaskMap]) -> Figure | None:
    if not is_worth_a_map(maps):
        return None
    columns = max(len(own.sizes) for own in maps)
    across = min(len(maps), max(10 // (columns + 1), 1), 3)
    rows = [maps[k : k + across] for k in range(0, len(maps), across)]
    heights = [max(len(own.behaviors) for own in row) for row in rows]
    width = max(across * (columns * _CELL_WIDTH + 1.2), 7.5)
    height = sum(heights) * _CELL_HEIGHT + 0.75 * len(rows) + 1.2
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(textwrap.fill(MAP_CAPTION, round(12.5 * width)), fontsize="medium")
    grid = figure.add_gridspec(len(rows), across, height_ratios=heights)
    for k, own in enumerate(maps):
        axes = figure.add_subplot(grid[divmod(k, across)])
        _draw_task(axes, own)
        axes.set(xlim=(0, columns), ylim=(heights[k // across], 0))
    kinds = in_order({s.kind for own in maps for cell in own.cells.values() for s in cell})
    dots = [Line2D([], [], marker="o", markersize=8, lw=0, color=kind_colour(k)) for k in kinds]
    in_a_row = math.ceil(len(kinds) / math.ceil(1.5 * len(kinds) / width))
    figure.legend(dots, kinds, loc="outside lower center", ncols=in_a_row, frameon=False)
    return figure


def _draw_task(axes: Axes, own: TaskMap) -> None:
    sizes, behaviors = own.sizes, own.behaviors
    for (behavior, size), cell in own.cells.items():
        x, y, best = sizes.index(size), behaviors.index(behavior), cell[0]
        axes.add_patch(Rectangle((x, y), 1, 1, fc=cell_colour(cell), ec="0.6", clip_on=False))
        axes.text(x + 0.5, y + 0.21, best.kind, ha="center", va="center", size=8, weight="bold")
        axes.text(x + 0.07, y + 0.52, f"{best.mean:.0f}", va="center", size=11)
        tied = [standing.kind for standing in cell[1:] if standing.tied]
        places = [x + 0.91 - 0.095 * k for k in range(len(tied))]
        colours = [kind_colour(kind) for kind in tied]
        axes.scatter(places, [y + 0.51] * len(tied), s=46, c=colours, edgecolors="white", zorder=3)
        axes.text(x + 0.5, y + 0.83, losses(cell), ha="center", va="center", size=8, color="0.25")
    axes.set_xticks([k + 0.5 for k in range(len(sizes))], [f"{size:,}" for size in sizes])
    names = [textwrap.fill(behavior, 16) for behavior in behaviors]
    axes.set_yticks([k + 0.5 for k in range(len(names))], names)
    axes.set_title(textwrap.fill(f"{own.task}, by {own.unit}", 50), loc="left", weight="bold")
    axes.tick_params(labeltop=True, labelbottom=False, pad=0)
    axes.set_frame_on(False)
    axes.grid(False)
