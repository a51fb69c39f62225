"""The leaderboard for people: in the terminal, in Markdown and in LaTeX."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from rich import box
from rich.table import Column, Table
from rich.text import Text

from .finding import scope

_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "-": "-{}"},
}
#: The mark after the rank of an agent that is tied for best, and what it means.
TIED = "*"
TIED_NOTE = f"A rank with {TIED} is the best, or can't be told from it."
_ON_THE_TERMINAL = [
    "rank",
    "agent",
    "mean",
    "95% interval",
    "regret",
    "at worst",
    "cost (s)",
    "failed",
]


@dataclass(frozen=True)
class Section:
    """One table. Its first `labels` columns hold names, and the rest numbers."""

    title: str
    rows: pd.DataFrame
    labels: int
    note: str = ""


def section_of(rows: pd.DataFrame) -> Section:
    """One protocol and group of the leaderboard, without the columns that it leaves empty."""
    first, shown = rows.iloc[0], pd.DataFrame(map(_shown, rows.to_dict("records")))
    unit = " (raw return)" if first["metric"] == "return" else ""
    title = f"{first['group']}{unit}: {first['protocol']} protocol"
    return Section(title, shown.loc[:, (shown != "").any()], labels=4, note=scope(rows))


def sections_of(board: pd.DataFrame) -> list[Section]:
    return [section_of(rows) for _, rows in board.groupby(["protocol", "group"], sort=False)]


def for_terminal(section: Section) -> Table:
    rows = section.rows.filter(_ON_THE_TERMINAL)
    columns = [
        Column(n, justify="left" if n == "agent" else "right", overflow="fold")
        for n in rows.columns
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), title_justify="left"
    )
    table.title, table.caption = Text(section.title), Text(TIED_NOTE, justify="left")
    for row in rows.to_numpy():
        table.add_row(*map(Text, row))
    return table


def templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["latex"] = lambda text: text.translate(str.maketrans(_LATEX))
    environment.filters["markdown"] = lambda text: re.sub(r"[\\`*_\[\]<>|~&$#@:]", r"\\\g<0>", text)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def render(template: str, manifest: Mapping[str, Any], **content: object) -> str:
    experiment = manifest.get("experiment", {})
    about = {
        "name": experiment.get("name", "Results"),
        "description": " ".join(experiment.get("description", "").split()),
        "command": manifest.get("command"),
        "tied_note": TIED_NOTE,
    }
    return templates().get_template(template).render(about | content)


def rounded(number: float) -> str:
    return "" if pd.isna(number) else f"{round(number, 1) + 0:.1f}"


def _shown(row: Mapping[Any, Any]) -> dict[str, str]:
    low, high = row["mean_low"], row["mean_high"]
    return {
        "rank": f"{row['rank']}{TIED * bool(row['tied_for_best'])}",
        "agent": row["agent"],
        "kind": row["kind"],
        "class": row["function_class"],
        "mean": rounded(row["mean"]),
        "95% interval": rounded(low) and f"{rounded(low)} to {rounded(high)}",
        "regret": rounded(row["regret"]),
        "at worst": rounded(row["worst_regret"]),
        "IQM": rounded(row["iqm"]),
        "worst tenth": rounded(row["worst_decile"]),
        "% below behaviour": rounded(100 * row["below_behavior"]),
        "cost (s)": "" if pd.isna(row["train_seconds"]) else f"{row['train_seconds']:.2g}",
        "settings": "" if row["protocol"] == "default" else str(row["settings"]),
        "runs": str(row["runs"]),
        "failed": str(row["failed"]),
        "seeds": ", ".join(map(str, json.loads(row["seed_means"] or "[]"))),
    }
