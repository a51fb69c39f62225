"""The leaderboard as it is displayed: in the terminal, in Markdown, in LaTeX and on the page."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import Markup
from rich import box
from rich.table import Column, Table
from rich.text import Text

from .finding import group_title, scope

LATEX_ESCAPES = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "-": "-{}"},
}
# The mark on the rank of an agent that is tied for best.
TIED = "*"
TIED_NOTE = (
    f"{TIED} marks the best agent, and those that are neither significantly worse nor beaten by "
    "one rival on every task."
)
_LABELS = ["rank", "agent", "implementation", "kind", "class"]
_TERMINAL_COLUMNS = ["rank", "agent", "implementation", "mean", "95% interval", "regret"]
_TERMINAL_COLUMNS += ["% far below", "training (s)", "failed"]


@dataclass(frozen=True)
class Section:
    """One displayed table. Its first `labels` columns hold names, and the others hold numbers."""

    title: str
    rows: pd.DataFrame
    labels: int
    note: str = ""


def section_of(rows: pd.DataFrame) -> Section:
    """Format one protocol and group of the leaderboard, omitting its empty columns."""
    first, shown = rows.iloc[0], pd.DataFrame(map(_shown, rows.to_dict("records")))
    unit = " (raw return)" if first["metric"] == "return" else ""
    title = f"{group_title(first['group'])}{unit}: {first['protocol']} protocol"
    shown = shown.loc[:, (shown != "").any()]
    return Section(title, shown, labels=shown.columns.isin(_LABELS).sum(), note=scope(rows))


def sections_of(leaderboard: pd.DataFrame) -> list[Section]:
    """Format each protocol and group of the leaderboard."""
    return [section_of(rows) for _, rows in leaderboard.groupby(["protocol", "group"], sort=False)]


def for_terminal(section: Section, width: int) -> Table:
    """Return a section's main columns as a table for a terminal of this width.

    If the table is too wide, `implementation` replaces the training time and the regret.
    """
    rows = section.rows.filter(_TERMINAL_COLUMNS)
    needed = sum(2 + max(map(len, [name, *rows[name]])) for name in rows.columns)
    if needed > width and "implementation" in rows:
        rows = rows.drop(columns=["training (s)", "regret"], errors="ignore")
    columns = [
        Column(name, justify="left" if name in _LABELS[1:] else "right", overflow="fold")
        for name in rows.columns
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), title_justify="left"
    )
    table.title, table.caption = Text(section.title), Text(TIED_NOTE, justify="left")
    for row in rows.to_numpy():
        table.add_row(*map(Text, row))
    return table


def templates() -> Environment:
    """Return the templates' Jinja environment, with filters that escape LaTeX and Markdown."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["latex"] = lambda text: text.translate(str.maketrans(LATEX_ESCAPES))
    environment.filters["markdown"] = lambda text: re.sub(r"[\\`*_\[\]<>|~&$#@:]", r"\\\g<0>", text)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["linked"] = _linked
    return environment


def _linked(text: str, addresses: Mapping[str, str]) -> Markup:
    """Escape a text for HTML, and make a link of each name in it that has an address."""
    names = "|".join(map(re.escape, sorted(addresses, key=len, reverse=True))) or "(?!)"
    parts = re.split(rf"(?<![\w-])({names})(?![\w-])", text)
    link = Markup('<a href="{}">{}</a>')
    return Markup().join(link.format(addresses[p], p) if k % 2 else p for k, p in enumerate(parts))


def render(template: str, manifest: Mapping[str, Any], **content: object) -> str:
    """Render a template, with the experiment's name and description from the manifest."""
    experiment = manifest.get("experiment", {})
    about = {
        "name": experiment.get("name", "Results"),
        "description": " ".join(experiment.get("description", "").split()),
        "tied_note": TIED_NOTE,
    }
    return templates().get_template(template).render(about | content)


def rounded(number: float) -> str:
    """Format a number to one decimal place, or as an empty string if it is missing."""
    return "" if pd.isna(number) else f"{round(number, 1) + 0:.1f}"


def _shown(row: Mapping[Any, Any]) -> dict[str, str]:
    """Format one row of leaderboard.csv for display, under the displayed column names."""
    low, high = row["mean_low"], row["mean_high"]
    return {
        "rank": f"{row['rank']}{TIED * bool(row['tied_for_best'])}",
        "agent": row["agent"],
        "implementation": row["implementation"],
        "kind": row["kind"],
        "class": row["function_class"],
        "mean": rounded(row["mean"]),
        "95% interval": rounded(low) and f"{rounded(low)} to {rounded(high)}",
        "regret": rounded(row["regret"]),
        "max regret": rounded(row["worst_regret"]),
        "IQM": rounded(row["iqm"]),
        "10% CVaR": rounded(row["worst_decile"]),
        "% below behaviour": rounded(100 * row["below_behavior"]),
        "% far below": rounded(100 * row["far_below_behavior"]),
        "training (s)": "" if pd.isna(row["train_seconds"]) else f"{row['train_seconds']:.2g}",
        "grid points": "" if row["protocol"] == "default" else str(row["settings"]),
        "runs": str(row["runs"]),
        "failed": str(row["failed"]),
        "seeds": ", ".join(map(str, json.loads(row["seed_means"] or "[]"))),
    }
