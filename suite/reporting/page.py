"""report.html: one self-contained page with its data, its figures and its charting library."""

import gzip
import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import pandas as pd
from plotly.offline import get_plotlyjs

from ...envs.coverage.levels import AXES
from ...envs.tasks.task import BY_BREADTH
from ..analysis.regimes import TaskMap, is_informative, task_maps
from ..storage.study_tables import file_stem
from .definitions import definitions, is_continuous_family
from .documents import render, section_of
from .explorer import explorer_data
from .featured import MAX_LINES
from .finding import group_title, headline_rows
from .gain_tables import gain_sections
from .glossary import COLUMNS, SWEEPS, TABLES
from .links import Site, Submitted
from .map_figure import AGENTS_PER_SQUARE, MAP_CAPTION, regret_label
from .style import Styles, kind_colour
from .summary import Summary, commands_behind

# The page draws interactive versions of these figures instead of embedding them.
_REDRAWN = ("regimes", "cvar_vs_", "score_vs_")
_COVERAGE_COLUMNS = {"level", "u"} | {
    name + end for name in ("mean", "drop", "at_best", "at_worst") for end in ("", "_low", "_high")
}
_MAX_ROWS = 10_000  # a longer table would make the page slow, and stays in its CSV file


class Page(NamedTuple):
    """All that report.html is made from."""

    manifest: Mapping[str, Any]
    runs: pd.DataFrame
    tables: Mapping[str, pd.DataFrame]
    pictures: Mapping[str, bytes]
    """Each figure's PNG, by its name."""
    styles: Styles
    priority: Sequence[str]
    """The agents, in the order in which a chart with few lines chooses them."""
    summary: Summary
    pooled: TaskMap | None
    """The regime map of the main tasks together."""
    files: Sequence[str]
    """The names of the files beside the page."""
    submissions: Sequence[Submitted]
    site: Site | None


def report_page(page: Page) -> str:
    """Render report.html."""
    manifest, runs, pictures, site = page.manifest, page.runs, page.pictures, page.site
    tables = {
        name: rows.head(0) if len(rows) > _MAX_ROWS else rows for name, rows in page.tables.items()
    }
    maps, claims = task_maps(tables["regimes"]), _claims_by_figure(tables["claims"], pictures)
    main, boards = headline_rows(page.tables["leaderboard"]), _boards(page.tables["leaderboard"])
    listed = {name: tables[name] for name in TABLES if len(tables[name])}
    columns = {column for board in boards for column in board["shown"]["columns"]}
    columns |= {column for rows in listed.values() for column in rows.columns}
    columns |= _COVERAGE_COLUMNS if page.summary.degradation else set()
    terms = definitions(runs, manifest, page.tables, columns)
    name = (site and site.current) or manifest.get("experiment", {}).get("name", "results")
    reference = site.reference_pages(runs) if site else {}
    links = {agent: f"#agent-{k}" for k, agent in enumerate(terms["Agents"])} | reference
    links |= {entry.label: f"#submission-{entry.stem}" for entry in page.submissions}
    data = {
        "name": name,
        "boards": boards,
        "main": group_title(main["group"].iloc[0]) if len(main) else None,
        "coverage": explorer_data(page.tables),
        "curves": _as_json(tables["cvar"]),
        "tables": {name: _as_json(rows) for name, rows in listed.items()},
        "agents": [
            [agent, {"colour": style["color"], "link": links[agent]}]
            for agent, style in page.styles.items()
            if agent in terms["Agents"]
        ],
        "priority": page.priority,
        "maxLines": MAX_LINES,
        "axes": AXES,
        "sweeps": SWEEPS,
        "behaviors": list(BY_BREADTH),
        "meanings": COLUMNS,
    }
    signature = [name for name in pictures if name.startswith("degradation")]
    shown = {*claims, *signature}
    return render(
        "report.html",
        manifest,
        name=name,
        page=page,
        site=site,
        reference=reference,
        signature=signature,
        maps=maps if is_informative(maps) else [],
        map_caption=MAP_CAPTION,
        kind_colour=kind_colour,
        regret_label=regret_label,
        agents_per_square=AGENTS_PER_SQUARE,
        claims=claims,
        tables={name: TABLES[name] for name in listed},
        others=[name for name in pictures if not name.startswith(_REDRAWN) and name not in shown],
        gains=gain_sections(tables["gains"]),
        has_continuous_families=is_continuous_family(runs, manifest).any(),
        terms=terms,
        commands=commands_behind(manifest),
        data=data,
        library=_packed_library(),
    )


def _boards(leaderboard: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each protocol and group of the leaderboard, as the page's script reads it."""
    return [
        {
            "protocol": protocol,
            "group": group_title(str(group)),
            "tasks": json.loads(rows["tasks"].iloc[0]),
            "note": (section := section_of(rows)).note,
            "shown": _as_json(section.rows),
            "metric": rows["metric"].iloc[0],
            "bars": _as_json(rows[["agent", "mean", "mean_low", "mean_high"]]),
        }
        for (protocol, group), rows in leaderboard.groupby(["protocol", "group"], sort=False)
    ]


@cache
def _packed_library() -> bytes:
    return gzip.compress(get_plotlyjs().encode(), compresslevel=6, mtime=0)


def _as_json(table: pd.DataFrame) -> Any:
    """Return a table's `columns` and `data` for JSON, with null for missing values."""
    return json.loads(table.to_json(orient="split", index=False, double_precision=4))


def _claims_by_figure(claims: pd.DataFrame, pictures: Mapping[str, bytes]) -> dict[str, Any]:
    """Group the claims by the figure that shows them: their study's, or the audit's."""
    names = claims["study"].map(lambda study: study if study == "audit" else file_stem(study))
    groups = claims.drop(columns="study").groupby(names, sort=False)
    return {str(name): rows.to_dict("records") for name, rows in groups if name in pictures}
