"""The leaderboard for people: in the terminal, in Markdown, in LaTeX, and as one web page."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from rich import box
from rich.table import Column, Table
from rich.text import Text

_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "-": "-{}"},
}


@dataclass(frozen=True)
class Section:
    """One table. Its first `labels` columns hold names, and the rest numbers."""

    title: str
    rows: pd.DataFrame
    labels: int


def sections_of(board: pd.DataFrame) -> list[Section]:
    sections = []
    for (protocol, group), rows in board.groupby(["protocol", "group"], sort=False):
        shown = pd.DataFrame(map(_shown, rows.to_dict("records")))
        unit = " (raw return)" if rows["metric"].iloc[0] == "return" else ""
        filled = shown.loc[:, (shown != "").any()]
        sections.append(Section(f"{group}{unit}: {protocol} protocol", filled, labels=3))
    return sections


def for_terminal(board: pd.DataFrame) -> Table:
    agents = Column("agent", overflow="fold", min_width=len("bcp-constrained"))
    names = [Column("group", overflow="fold"), agents]
    numbers = ("rank", "IQM", "95% interval", "runs", "failed")
    table = Table(*names, *(Column(n, justify="right") for n in numbers), box=box.SIMPLE_HEAD)
    for (protocol, group), rows in board.groupby(["protocol", "group"], sort=False):
        title = f"{group} (raw return)" if rows["metric"].iloc[0] == "return" else str(group)
        title += "" if protocol == "default" else f", {protocol}"
        for k, row in enumerate(map(_shown, rows.to_dict("records"))):
            table.add_row(Text("" if k else title), *(Text(row[n]) for n in ("agent", *numbers)))
        table.add_section()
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
    environment.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    return environment


def render(
    template: str,
    sections: Sequence[Section],
    manifest: Mapping[str, Any],
    figures: Sequence[Path] = (),
) -> str:
    experiment = manifest.get("experiment", {})
    return (
        templates()
        .get_template(template)
        .render(
            name=experiment.get("name", "Results"),
            description=" ".join(experiment.get("description", "").split()),
            command=manifest.get("command"),
            sections=sections,
            figures=figures,
        )
    )


def plain_section(title: str, table: pd.DataFrame, labels: int) -> Section:
    def shown(value: object) -> str:
        return (
            ""
            if pd.isna([value]).all()
            else f"{value:.3g}"
            if isinstance(value, float)
            else str(value)
        )

    return Section(title, table.map(shown), labels)


def _shown(row: Mapping[Any, Any]) -> dict[str, str]:
    def number(name: str, scale: int = 1) -> str:
        return "" if pd.isna(row[name]) else f"{round(scale * row[name], 1) + 0:.1f}"

    tied = row["rank"] != row["rank_to"]
    return {
        "rank": f"{row['rank']}–{row['rank_to']}" if tied else str(row["rank"]),
        "agent": row["agent"],
        "class": row["function_class"],
        "IQM": number("iqm"),
        "95% interval": number("ci_low") and f"{number('ci_low')} to {number('ci_high')}",
        "mean": number("mean"),
        "worst tenth": number("worst_decile"),
        "% below behaviour": number("below_behavior", 100),
        "settings": "" if row["protocol"] == "default" else str(row["settings"]),
        "runs": str(row["runs"]),
        "failed": str(row["failed"]),
        "seeds": ", ".join(map(str, json.loads(row["seed_means"] or "[]"))),
    }
