"""Every table, figure and page of a results folder, made from its CSV files alone."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from rich.console import Console

from ..envs.files import write_atomically
from .audit import audit_table
from .documents import for_terminal, plain_section, render, sections_of
from .figures import score_figures
from .leaderboard import improvement_table, leaderboard, profile_table
from .paper import STUDIES
from .paper.tables import claims_table, file_stem, read_studies
from .protocols import budget_table, by_protocol, grid_runs, selection_table, settings_table
from .results import read_curves, read_manifest, read_runs, write_table
from .scores import groups, scored
from .style import DPI, styles_of, themed
from .sweep_curves import area_table
from .table_figures import audit_figure, budget_figure, profile_figure

#: The tables that the page shows after the leaderboard, each with its columns of names.
_ON_THE_PAGE = {"claims": 2, "selection": 3, "audit": 2, "auc": 5}


def report(folder: Path, *, quiet: bool = False) -> None:
    runs, manifest, studies = scored(read_runs(folder)), read_manifest(folder), read_studies(folder)
    protocols = by_protocol(runs)
    default = protocols.get("default", runs.head(0))
    tables = _tables(protocols, grid_runs(runs))
    binned = [studies["binned"].assign(level=0)] if "binned" in studies else []
    tables["audit"] = audit_table(pd.concat([default, *binned], ignore_index=True))
    tables["claims"] = claims_table(studies, tables["audit"])
    for name, table in tables.items():
        if len(table) or name == "leaderboard":
            write_table(folder / f"{name}.csv", table, digits=5)
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)  # it would belong to earlier runs

    drawn = []
    with themed():
        for name, figure in _figures(runs, default, read_curves(folder), tables, studies):
            if figure is None:
                (folder / f"{name}.png").unlink(missing_ok=True)
            else:
                drawn.append(folder / f"{name}.png")
                _save(figure, drawn[-1], dpi=DPI)
                if studies:
                    _save(figure, folder / f"{name}.pdf", metadata={"CreationDate": None})

    sections = sections_of(tables["leaderboard"])
    for name in ("leaderboard.md", "leaderboard.tex"):
        write_atomically(folder / name, render(name, sections, manifest))
    sections += [plain_section(n, tables[n], k) for n, k in _ON_THE_PAGE.items() if len(tables[n])]
    write_atomically(folder / "report.html", render("report.html", sections, manifest, drawn))
    if not quiet:
        Console().print(for_terminal(tables["leaderboard"]))
    print(f"Wrote the tables, {len(drawn)} figures and report.html in {folder}")


def _save(figure: Figure, path: Path, **options: Any) -> None:
    figure.savefig(image := BytesIO(), format=path.suffix[1:], **options)
    write_atomically(path, image.getvalue())


def _tables(protocols: Mapping[str, pd.DataFrame], grid: pd.DataFrame) -> dict[str, pd.DataFrame]:
    grouped = {
        (name, g): own for name, runs in protocols.items() for g, own in groups(runs).items()
    }
    by_default = {place: runs for place, runs in grouped.items() if place[0] == "default"}
    pooled = {place: runs for place, runs in grouped.items() if runs["task"].nunique() > 1}
    return {
        "leaderboard": leaderboard(grouped),
        "improvement": improvement_table(by_default | pooled),
        "profiles": profile_table(by_default | pooled),
        "auc": area_table(protocols),
        "settings": settings_table(grid),
        "selection": selection_table(grid),
        "budget": budget_table(grid),
    }


def _figures(
    runs: pd.DataFrame,
    default: pd.DataFrame,
    curves: pd.DataFrame | None,
    tables: Mapping[str, pd.DataFrame],
    studies: Mapping[str, pd.DataFrame],
) -> Iterator[tuple[str, Figure | None]]:
    styles = styles_of([*runs["agent"], *tables["audit"]["agent"]])
    for name, table in studies.items():
        yield file_stem(name), STUDIES[name].draw(table)
    yield from score_figures(default, curves, styles)
    yield "profiles", profile_figure(tables["profiles"], styles)
    yield "budget", budget_figure(tables["budget"], styles)
    yield "audit", audit_figure(tables["audit"], styles)
