"""The map as a figure: the agents to use, for each size and source of data."""

import math
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ..analysis.kinds import in_order
from ..analysis.regimes import Standing, TaskMap, is_worth_a_map
from .style import Style, kind_colour, tint

MAP_CAPTION = (
    "Each square has its best three agents, their mean scores, and what they lose to the best "
    "agent on each task. Its colour is the first one's kind of pessimism. A name is grey if "
    "it can be told from the first."
)
NAMED = 3
# In inches: a square, the room for labels to a grid's left and above it, and the figure's width.
_SQUARE_WIDTH, _SQUARE_HEIGHT, _LEFT, _ABOVE, _WIDEST = 2.05, 0.66, 1.1, 0.6, 15.0
_CAPTION, _LEGEND = 0.55, 0.4
_LONGEST_NAME = 15
_MOST_MAPS = 12  # past which only the page has them


def regime_colour(regime: list[Standing]) -> str:
    return tint(kind_colour(regime[0].kind), 0.16)


def loss(standing: Standing) -> str:
    return f"−{standing.regret:.1f}".replace("−0.0", "0")


def map_figure(maps: list[TaskMap]) -> Figure | None:
    if not is_worth_a_map(maps) or len(maps) > _MOST_MAPS:
        return None
    corners, width, height = _layout(maps)
    figure = Figure(figsize=(width, height))
    caption = textwrap.fill(MAP_CAPTION, round(13 * width))
    figure.text(0.5, 1 - 0.08 / height, caption, ha="center", va="top")
    for own, (left, top) in zip(maps, corners, strict=True):
        across, down = len(own.sizes) * _SQUARE_WIDTH, len(own.behaviors) * _SQUARE_HEIGHT
        box = left / width, 1 - (top + down) / height, across / width, down / height
        _draw_task(figure.add_axes(box), own)
    kinds = in_order({regime[0].kind for own in maps for regime in own.regimes.values()})
    dots = [Patch(fc=tint(kind_colour(kind), 0.16), ec="0.6") for kind in kinds]
    in_a_row = math.ceil(len(kinds) / math.ceil(1.5 * len(kinds) / width))
    figure.legend(dots, kinds, loc="lower center", ncols=in_a_row, frameon=False)
    return figure


def _layout(maps: list[TaskMap]) -> tuple[list[tuple[float, float]], float, float]:
    """Grids go side by side while they fit. Returns their top left corners, and the whole size."""
    corners, right, top, bottom, width = [], 0.0, _CAPTION, _CAPTION, 7.4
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
        x, y = sizes.index(size), behaviors.index(behavior)
        axes.add_patch(Rectangle((x, y), 1, 1, fc=regime_colour(regime), ec="0.6", clip_on=False))
        for k, each in enumerate(regime[:NAMED]):
            name = each.agent[: _LONGEST_NAME - 1] + "…"
            name = name if len(each.agent) > _LONGEST_NAME else each.agent
            look: Style = {"va": "center", "size": 9.5, "weight": "normal" if k else "bold"}
            look["color"], line = "black" if each.tied_for_best else "0.4", y + 0.21 + 0.3 * k
            axes.text(x + 0.04, line, name, **look)
            axes.text(x + 0.72, line, f"{each.mean:.0f}", ha="right", **look)
            axes.text(x + 0.97, line, loss(each), ha="right", **look)
    axes.set_xticks([k + 0.5 for k in range(len(sizes))], list(map(own.size_name, sizes)))
    names = [textwrap.fill(behavior, 13) for behavior in behaviors]
    axes.set_yticks([k + 0.5 for k in range(len(names))], names)
    axes.set(xlim=(0, len(sizes)), ylim=(len(behaviors), 0))
    axes.set_title(own.task[:46], loc="left", weight="bold")
    axes.text(0, -0.07, "size:" if own.size_names else f"{own.unit}:", ha="right", color="0.4")
    axes.tick_params(labeltop=True, labelbottom=False, pad=0)
    axes.set_frame_on(False)
    axes.grid(False)
