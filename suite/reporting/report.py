"""Every table, figure and page of a results folder, made from its CSV files alone."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from rich.console import Console

from ..analysis.audit import audit_table
from ..analysis.gains import gain_table
from ..analysis.leaderboard import Grouped, improvement_table, leaderboard, profile_table
from ..analysis.protocols import (
    budget_table,
    by_protocol,
    grid_runs,
    selection_table,
    settings_table,
)
from ..analysis.published import published_table
from ..analysis.scores import groups, scored
from ..analysis.sweep_curves import area_table, cvar_table
from ..paper import STUDIES
from ..paper.tables import claims_table, file_stem, read_studies
from ..storage.output_folder import OutputFolder
from ..storage.results import csv_text, read_curves, read_manifest, read_runs
from .curve_figures import curve_figures
from .documents import for_terminal, plain_section, render, sections_of
from .figures import score_figures
from .style import as_pdf, as_png, styles_of, themed
from .table_figures import audit_figure, budget_figure, gain_figure, profile_figure

Tables = Mapping[str, pd.DataFrame]
#: The tables that the page shows after the leaderboard, each with its columns of names.
_ON_THE_PAGE = {"published": 3, "claims": 2, "gains": 3, "selection": 3, "audit": 2, "auc": 5}
_FOLDERS_AT_ONCE = 5


def report(folder: Path, *, quiet: bool = False, output: OutputFolder | None = None) -> None:
    """Write the folder's tables, figures and page. `output` is the folder, if already open."""
    output = output or OutputFolder(folder)
    runs, manifest, studies = scored(read_runs(folder)), read_manifest(folder), read_studies(folder)
    protocols, grid = by_protocol(runs, _selector(manifest)), grid_runs(runs)
    default = protocols.get("default", runs.head(0))
    grouped, detailed = _grouped(protocols)
    tables = _tables_to_draw(default, detailed, grid, studies, manifest)
    tables |= {
        "leaderboard": leaderboard(grouped),
        "improvement": improvement_table(detailed),
        "auc": area_table(protocols),
        "cvar": cvar_table(protocols),
        "settings": settings_table(grid),
        "selection": selection_table(grid),
        "published": published_table(default, manifest),
        "claims": claims_table(studies, tables["audit"]),
    }
    for name, table in tables.items():
        if len(table) or name == "leaderboard":
            output.write(f"{name}.csv", csv_text(table, digits=5))
        else:
            output.remove(f"{name}.csv")  # it would belong to earlier runs

    drawn = _draw(output, runs, default, tables, studies)
    sections = sections_of(tables["leaderboard"])
    for name in ("leaderboard.md", "leaderboard.tex"):
        output.write(name, render(name, sections, manifest))
    sections += [plain_section(n, tables[n], k) for n, k in _ON_THE_PAGE.items() if len(tables[n])]
    page = output.write("report.html", render("report.html", sections, manifest, drawn))
    if not quiet:
        Console().print(for_terminal(tables["leaderboard"]))
        if len(tables["published"]):
            print(tables["published"].to_string(index=False, float_format="{:.1f}".format))
    print(f"Wrote the tables, {len(drawn)} figures and {page.name} in {folder}")


def redraw(folders: Sequence[Path]) -> None:
    """Draw only the figures, which spares most of the bootstraps, for several folders at once."""
    with ProcessPoolExecutor(min(len(folders), _FOLDERS_AT_ONCE), initializer=gc.freeze) as pool:
        list(pool.map(_redraw, folders))


def _redraw(folder: Path) -> None:
    runs, manifest, studies = scored(read_runs(folder)), read_manifest(folder), read_studies(folder)
    protocols = by_protocol(runs, _selector(manifest))
    default = protocols.get("default", runs.head(0))
    _, detailed = _grouped(dict(list(protocols.items())[:1]))  # only the first is drawn
    tables = _tables_to_draw(default, detailed, grid_runs(runs), studies, manifest)
    drawn = _draw(OutputFolder(folder), runs, default, tables, studies)
    print(f"Drew {len(drawn)} figures in {folder}")


def _selector(manifest: Mapping[str, Any]) -> Any:
    return manifest.get("experiment", {}).get("selector")


def _grouped(protocols: Tables) -> tuple[Grouped, Grouped]:
    """Every protocol's groups, and those of them that are compared in detail."""
    grouped = {
        (name, g): own for name, runs in protocols.items() for g, own in groups(runs).items()
    }
    by_default = {place: runs for place, runs in grouped.items() if place[0] == "default"}
    pooled = {place: runs for place, runs in grouped.items() if runs["task"].nunique() > 1}
    return grouped, by_default | pooled


def _tables_to_draw(
    default: pd.DataFrame,
    detailed: Grouped,
    grid: pd.DataFrame,
    studies: Tables,
    manifest: Mapping[str, Any],
) -> dict[str, pd.DataFrame]:
    binned = [studies["binned"].assign(level=0)] if "binned" in studies else []
    return {
        "profiles": profile_table(detailed),
        "gains": gain_table(default, manifest),
        "budget": budget_table(grid),
        "audit": audit_table(pd.concat([default, *binned], ignore_index=True)),
    }


def _draw(
    output: OutputFolder, runs: pd.DataFrame, default: pd.DataFrame, tables: Tables, studies: Tables
) -> list[Path]:
    drawn = []
    with themed():
        for name, figure in _figures(runs, default, read_curves(output.path), tables, studies):
            png = None if figure is None else as_png(figure)
            # The PDF goes first, since an old one is recognised by the PNG beside it.
            if figure is not None and studies:
                output.write(f"{name}.pdf", as_pdf(figure))
            else:
                output.remove(f"{name}.pdf")
            if png is None:
                output.remove(f"{name}.png")
            else:
                drawn.append(output.write(f"{name}.png", png))
    return drawn


def _figures(
    runs: pd.DataFrame,
    default: pd.DataFrame,
    curves: pd.DataFrame | None,
    tables: Tables,
    studies: Tables,
) -> Iterator[tuple[str, Figure | None]]:
    styles = styles_of([*runs["agent"], *tables["audit"]["agent"]])
    for name, study in STUDIES.items():
        yield file_stem(name), study.draw(studies[name]) if name in studies else None
    yield from score_figures(default, styles)
    yield from curve_figures(runs, curves, styles)
    yield "gains", gain_figure(tables["gains"], styles)
    yield "profiles", profile_figure(tables["profiles"], styles)
    yield "budget", budget_figure(tables["budget"], styles)
    yield "audit", audit_figure(tables["audit"], styles)
