"""The regime map as a figure: the best agents for each dataset size and behaviour policy."""

import math
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ..analysis.kinds import sorted_kinds
from ..analysis.regimes import MAX_MAP_ROWS, Standing, TaskMap, is_informative
from .style import Style, kind_colour

MAP_CAPTION = (
    "Each square lists the three best agents, with their mean score and their gap to the "
    "best agent on each task. Its colour shows the first agent's kind of pessimism. An agent in "
    "grey is significantly worse than the first, or beaten by one rival on every task."
)
AGENTS_PER_SQUARE = 3
# In inches: a square, the margins for labels left of and above a grid, and the figure's width.
_SQUARE_WIDTH, _SQUARE_HEIGHT, _LEFT, _ABOVE, _MAX_WIDTH = 2.05, 0.66, 1.1, 0.6, 15.0
_CAPTION, _LEGEND = 0.55, 0.4
_MAX_NAME_LENGTH = 15
_MAX_MAPS = 12  # with more, only the page shows them


def regret_label(standing: Standing) -> str:
    """Format an agent's regret as a negative gap to the best agent."""
    return f"−{standing.regret:.1f}".replace("−0.0", "0")


def map_figure(maps: list[TaskMap]) -> Figure | None:
    """Draw the maps, or return None if they are uninformative, too many or too long."""
    is_too_long = any(len(task_map.behaviors) > MAX_MAP_ROWS for task_map in maps)
    if not is_informative(maps) or len(maps) > _MAX_MAPS or is_too_long:
        return None
    corners, width, height = _layout(maps)
    figure = Figure(figsize=(width, height))
    caption = textwrap.fill(MAP_CAPTION, round(13 * width))
    figure.text(0.5, 1 - 0.08 / height, caption, ha="center", va="top")
    for task_map, (left, top) in zip(maps, corners, strict=True):
        across, down = len(task_map.sizes) * _SQUARE_WIDTH, len(task_map.behaviors) * _SQUARE_HEIGHT
        box = left / width, 1 - (top + down) / height, across / width, down / height
        _draw_task(figure.add_axes(box), task_map)
    kinds = sorted_kinds(
        {regime[0].kind for task_map in maps for regime in task_map.regimes.values()}
    )
    dots = [Patch(fc=kind_colour(kind), ec="0.6") for kind in kinds]
    in_a_row = math.ceil(len(kinds) / math.ceil(1.5 * len(kinds) / width))
    figure.legend(dots, kinds, loc="lower center", ncols=in_a_row, frameon=False)
    return figure


def _layout(maps: list[TaskMap]) -> tuple[list[tuple[float, float]], float, float]:
    """Place the grids side by side in rows. Return their top left corners, and the total size."""
    corners, right, top, bottom, width = [], 0.0, _CAPTION, _CAPTION, 7.4
    for task_map in maps:
        across = max(len(task_map.sizes) * _SQUARE_WIDTH, min(0.085 * len(task_map.task), 4.0))
        if right + _LEFT + across > _MAX_WIDTH:
            right, top = 0.0, bottom
        corners.append((right + _LEFT, top + _ABOVE))
        right += _LEFT + across
        bottom = max(bottom, top + _ABOVE + len(task_map.behaviors) * _SQUARE_HEIGHT)
        width = max(width, right + 0.15)
    return corners, width, bottom + _LEGEND


def _draw_task(axes: Axes, task_map: TaskMap) -> None:
    """Draw one map, with behaviour policies as rows and dataset sizes as columns."""
    sizes, behaviors = task_map.sizes, task_map.behaviors
    for (behavior, size), regime in task_map.regimes.items():
        x, y = sizes.index(size), behaviors.index(behavior)
        colour = kind_colour(regime[0].kind)
        axes.add_patch(Rectangle((x, y), 1, 1, fc=colour, ec="0.6", clip_on=False))
        for k, standing in enumerate(regime[:AGENTS_PER_SQUARE]):
            name = standing.agent[: _MAX_NAME_LENGTH - 1] + "…"
            name = name if len(standing.agent) > _MAX_NAME_LENGTH else standing.agent
            text_style: Style = {"va": "center", "size": 9.5, "weight": "normal" if k else "bold"}
            text_style["color"] = "black" if standing.tied_for_best else "0.35"
            line = y + 0.21 + 0.3 * k
            axes.text(x + 0.04, line, name, **text_style)
            axes.text(x + 0.72, line, f"{standing.mean:.0f}", ha="right", **text_style)
            axes.text(x + 0.97, line, regret_label(standing), ha="right", **text_style)
    axes.set_xticks([k + 0.5 for k in range(len(sizes))], list(map(task_map.size_name, sizes)))
    names = [textwrap.fill(behavior, 13) for behavior in behaviors]
    axes.set_yticks([k + 0.5 for k in range(len(names))], names)
    axes.set(xlim=(0, len(sizes)), ylim=(len(behaviors), 0))
    axes.set_title(task_map.task[:46], loc="left", weight="bold")
    axes.text(
        0, -0.07, "size:" if task_map.size_names else f"{task_map.unit}:", ha="right", color="0.4"
    )
    axes.tick_params(labeltop=True, labelbottom=False, pad=0)
    axes.set_frame_on(False)
    axes.grid(False)
