"""The shared style of all figures, in which each agent keeps its colour and marker."""

import math
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

Style = dict[str, Any]
Styles = Mapping[str, Style]
# The colours are from Okabe and Ito's palette and Paul Tol's. Not every reader can distinguish this
# many, so each agent also has a marker.
_AGENTS = {
    "auto": ("#AA0000", "P"),
    "a-crab": ("#44BB99", "X"),
    "bcp": ("#0072B2", "o"),
    "bcp-constrained": ("#332288", "h"),
    "bcp-finite": ("#6699CC", "p"),
    "bcp-neural": ("#56B4E9", "8"),
    "pacle": ("#225555", "H"),
    "atac": ("#44AA99", "P"),
    "cppo": ("#AA4499", "d"),
    "pevi": ("#E69F00", "s"),
    "mopo": ("#997700", "<"),
    "morel": ("#882255", ">"),
    "cql": ("#009E73", "D"),
    "bcq": ("#CC79A7", "v"),
    "mbs": ("#CC6677", "X"),
    "spibb": ("#999933", "*"),
    "iql": ("#663333", "1"),
    "td3bc": ("#EE8866", "2"),
    "fqi": ("#D55E00", "^"),
    "fqi-floor": ("#000000", "<"),
    "bc": ("#888888", "x"),
    "rebrac": ("#BB5566", "3"),
    "sac-n": ("#117733", "4"),
    "msg": ("#004488", "+"),
    "pbrl": ("#DDAA33", "|"),
    "basic-rl": ("#994455", "^"),
    "soft-spibb": ("#77AADD", "*"),
    "duipi": ("#EE7733", "p"),
    "robust-mdp": ("#5B2A86", "d"),
    "mobile": ("#7744AA", "s"),
    "combo": ("#AA4466", "h"),
    "optidice": ("#666600", "o"),
    "sac": ("#000000", "."),
    "sac-rnd": ("#CC8800", "P"),
    "svr": ("#228877", "v"),
}
# These are backgrounds for text, so they are pale, and each has its own hue.
_KINDS = {
    "adaptive": "#FFF5A0",
    "start state": "#BBD4F5",
    "pointwise bonus": "#FFD29A",
    "ensemble": "#C2F2F0",
    "value penalty": "#C5E6B0",
    "policy constraint": "#FFCCDD",
    "occupancy": "#D9CBB0",
    "model": "#D8C8F5",
    "floor prior": "#D8D8D8",
    "none": "#FFFFFF",
}
REFERENCE: Style = {"color": "black", "linestyle": ":", "linewidth": 1.2}
_DPI, _KMEANS_TOLERANCE = 110, 500


def kind_colour(kind: str) -> str:
    return _KINDS.get(kind, "#EEEEDD")


def _tint(colour: str, strength: float) -> str:
    """Mix a colour with white. A `strength` of 1 leaves it unchanged."""
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return to_hex((red, green, blue))


def styles_of(agents: Iterable[str], highlight: Collection[str] = ()) -> dict[str, Style]:
    """Return each agent's line style.

    Any other label takes the colour and marker of a method that is absent, with a dashed line and
    hollow markers. Agents to `highlight` are drawn thick and on top, and the others pale.
    """
    names, known = set(agents), list(_AGENTS)
    spare = cycle(product(("--", "-.", (0, (1, 1))), _most_distinct_first(names)))
    styles = {}
    for name in sorted(names, key=lambda name: ([*known, name].index(name), name)):
        line, base = ("-", name) if name in _AGENTS else next(spare)
        colour, marker = _AGENTS[base]
        styles[name] = {"color": colour, "marker": marker, "linestyle": line, "markersize": 4.5}
        styles[name] |= {} if line == "-" else {"markerfacecolor": "white"}
        if name in highlight:
            emphasis = colour if len(highlight) > 1 else "#000000"
            styles[name] |= {"color": emphasis, "linewidth": 2.8, "markersize": 7, "zorder": 5}
            styles[name] |= {"linestyle": "-", "markerfacecolor": emphasis}
        elif highlight:
            styles[name]["color"] = _tint(colour, 0.6)
    return styles


def _most_distinct_first(present: Collection[str]) -> list[str]:
    """Order the absent methods, so that each looks as unlike those before it as any does."""
    chosen = [name for name in _AGENTS if name in present]

    def distinctness(name: str) -> tuple[bool, float]:
        (colour, marker), others = _AGENTS[name], [_AGENTS[other] for other in chosen]
        distances = (math.dist(to_rgb(colour), to_rgb(other)) for other, _ in others)
        return all(marker != other for _, other in others), min(distances, default=0)

    while rest := [name for name in _AGENTS if name not in chosen]:
        chosen.append(max(rest, key=distinctness))
    return sorted(chosen, key=present.__contains__)


def markers_only(style: Style, **changes: Any) -> Style:
    """Return the style with markers only, and no line."""
    return {**style, "linestyle": "", **changes}


@contextmanager
def themed() -> Iterator[None]:
    """Apply the figures' theme, which treats names as plain text and gives reproducible bytes."""
    theme = sns.axes_style("whitegrid") | sns.plotting_context("paper", font_scale=1.1)
    overrides = {"text.parse_math": False, "font.family": "DejaVu Sans", "grid.color": "0.92"}
    with matplotlib.rc_context(
        theme | overrides | {"pdf.fonttype": 42, "svg.hashsalt": "pessibench"}
    ):
        yield


def as_png(figure: Figure) -> bytes:
    """Encode a figure as a 256-colour PNG, which takes a third of the space of full colour."""
    figure.set_dpi(max(figure.get_dpi(), _DPI))
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine(None)  # laying out is half of the cost, and a PDF can reuse it
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    # The palette is refined by k-means, or pale bands would take their neighbours' hues.
    image = image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=_KMEANS_TOLERANCE)
    image.save(saved := BytesIO(), format="png")
    return saved.getvalue()


def as_pdf(figure: Figure) -> bytes:
    figure.savefig(saved := BytesIO(), format="pdf", metadata={"CreationDate": None})
    return saved.getvalue()


def as_svg(figure: Figure) -> bytes:
    figure.savefig(saved := BytesIO(), format="svg", metadata={"Date": None})
    return saved.getvalue()


def panels(
    count: int, title: str, across: int = 3, width: float = 4.0
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` panels, at most `across` of them in a row."""
    across = min(count, across)
    down = math.ceil(count / across)
    figure = Figure(figsize=(width * across + 1.9, 3.4 * down + 0.5), layout="constrained")
    figure.suptitle(textwrap.fill(title, round(12 * width * across)), fontsize="medium")
    return figure, [figure.add_subplot(down, across, k + 1) for k in range(count)]


def legend(figure: Figure, styles: Styles) -> None:
    """Add a legend of these styles to the right of the panels."""
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, list(styles), loc="outside right center", frameon=False)


def band(axes: Axes, style: Style, *curve: ArrayLike) -> None:
    """Draw a line with a shaded interval. `curve` is x, y, and the two ends of y's interval."""
    x, y, low, high = curve
    axes.plot(x, y, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)


def wrapped(text: str) -> str:
    return textwrap.fill(text, 44)


def log_axis(axes: Axes, *which: str) -> None:
    """Make axes logarithmic, with plain numbers, since the theme turns mathematical text off."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_formatter(lambda value, _: f"{value:,.7g}")
        axis.set_minor_formatter("")
        low, high = axis.get_view_interval()
        if high < 4 * low:
            axis.set_major_locator(MaxNLocator(5))
        elif high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if high < 8 * low else (1, 2, 5)))
