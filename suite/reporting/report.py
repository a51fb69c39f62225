"""Writing a results folder's tables, figures and page, from its CSV files alone."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd
from rich.console import Console

from ..analysis.claims import claims_table
from ..analysis.tracks import SWEEPS
from ..storage.archive import archive, archive_stem
from ..storage.output_folder import OutputFolder, writing_to
from ..storage.results import (
    csv_text,
    runs_file,
)
from ..storage.study_tables import file_stem, read_studies
from ..study import study_named, study_names
from .conditions_table import conditions_table
from .contents import Figures, Results, Tables, figures_of, main_map, study_figures, tables_of
from .degradation_figure import figure_names
from .degradation_finding import brief_finding, track_title
from .documents import for_terminal, render, section_of, sections_of
from .finding import changes, claims_finding, finding, group_title, headline_rows, tuning_finding
from .links import Site, submissions_in
from .page import Page, report_page
from .style import as_pdf, as_png, as_svg, themed
from .summary import Summary, disclosure
from .view import View

_VECTOR_FORMATS = {"pdf": as_pdf, "svg": as_svg}
# Figures of earlier releases that the degradation figure replaces. A new report removes them.
_REPLACED = [f"score_vs_{name}" for name in (*SWEEPS, "coverage")]


def report(
    folder: Path, view: View | None = None, *, quiet: bool = False, out: Path | None = None
) -> None:
    """Write a folder's tables, figures and page to `out`, by default the folder itself."""
    view = view or View()
    if not runs_file(folder) and (studies := read_studies(folder)):
        with writing_to(out or folder) as output:
            _write_studies_alone(studies, output, view)
    elif out is None and runs_file(folder):
        with writing_to(folder) as output:
            write_report(output, quiet=quiet, view=view)
    else:  # read first, so that an invalid view leaves no empty folder behind
        results = Results(folder, view)
        with writing_to(out or folder) as output:
            _write(results, output, view, quiet)


def write_report(output: OutputFolder, *, quiet: bool = False, view: View | None = None) -> None:
    """Write the report of a results folder whose lock the caller already holds."""
    view = view or View()
    if runs_file(output.path):
        _write(Results(output.path, view), output, view, quiet)
    else:
        _write_studies_alone(read_studies(output.path), output, view)


def text_files(folder: Path) -> dict[str, str | None]:
    """Return the text of each table that `report` writes, or None for one that doesn't apply."""
    if not runs_file(folder):
        return _as_csv(_tables_of_studies(read_studies(folder)))
    results = Results(folder, View())
    return _texts(results, tables_of(results), View())


def _tables_of_studies(studies: Tables) -> Tables:
    return {"claims": claims_table(studies, None), **_summaries(studies)}


def _write_studies_alone(studies: Tables, output: OutputFolder, view: View) -> None:
    """Write the report of a folder that has studies' measurements but no runs."""
    _write_texts(output, _as_csv(tables := _tables_of_studies(studies)))
    pictures = _draw(output, study_figures(studies), view.figure_format or "pdf")
    for table in filter(len, tables.values()):
        print(table.to_string(index=False, float_format="{:.3g}".format))
    print(f"Wrote the tables and {len(pictures)} figures in {output.path}")


def _summaries(studies: Tables) -> dict[str, pd.DataFrame]:
    summaries = {name: study_named(name).summary(rows) for name, rows in studies.items()}
    return {f"{file_stem(n)}_summary": summaries.get(n, pd.DataFrame()) for n in study_names()}


def _as_csv(tables: Tables) -> dict[str, str | None]:
    return {
        f"{name}.csv": csv_text(table, digits=5) if len(table) or name == "leaderboard" else None
        for name, table in tables.items()
    }


def _write_texts(output: OutputFolder, texts: Mapping[str, str | None]) -> list[str]:
    """Write or remove each file, and return the names under which files were written."""
    written = []
    for name, text in texts.items():
        if text is None:
            output.remove(name)  # an existing file would describe earlier runs
        else:
            written.append(output.write(name, text).name)
    return written


def _finding(tables: Tables, view: View) -> list[str]:
    ranking, pairs = tables["leaderboard"], tables["improvement"]
    on_agents = [*tuning_finding(ranking), *finding(ranking, pairs, view.highlight)]
    return claims_finding(tables["claims"]) or on_agents


def _texts(results: Results, tables: Tables, view: View) -> dict[str, str | None]:
    """Return the CSV, Markdown and LaTeX files by name, with None for those that don't apply."""
    manifest, ranking, sentences = results.manifest, tables["leaderboard"], _finding(tables, view)
    texts = _as_csv({**tables, **_summaries(results.studies)}) | {"table.tex": None}
    content: dict[str, object] = {
        "sections": sections_of(ranking),
        "degradation": results.degradation,
        "disclosure": disclosure(results.runs),
    }
    content["figures"] = figure_names(len(results.tracks), view.width)
    for name in ("leaderboard.md", "leaderboard.tex"):
        texts[name] = render(name, manifest, finding=sentences, **content)
    shown = ranking[ranking["protocol"] == results.protocol]
    if (table := conditions_table(tables["regimes"], shown, view.highlight)).columns:
        about = {"protocol": results.protocol, "changes": changes(shown)}
        texts["table.tex"] = render("table.tex", manifest, table=table, **about)
    return texts


def _write(
    results: Results, output: OutputFolder, view: View, quiet: bool, site: Site | None = None
) -> Page:
    """Write the whole report, and return what its page shows."""
    tables = tables_of(results)
    files = _write_texts(output, _texts(results, tables, view))
    submissions = submissions_in(results.folder, results.manifest)
    submissions = [entry for entry in submissions if entry.label in results.priority]
    if output.path.resolve() != results.folder.resolve():
        for entry in submissions:
            output.write(entry.archive.name, entry.archive.read_bytes())
    if site and site.current:
        stem = archive_stem(site.current)
        files.append(output.write(f"{stem}.zip", archive(results.folder, stem)).name)
    sentences, pooled = _finding(tables, view), main_map(results, tables)
    pictures = _draw(output, figures_of(results, tables, pooled), results.figure_format)
    answers = {
        group_title(track.name): (track_title(track), brief_finding(track.balanced()))
        for track in results.tracks
    }
    page = Page(
        manifest=results.manifest,
        runs=results.runs,
        tables=tables,
        pictures=pictures,
        styles=results.styles,
        priority=results.priority,
        summary=Summary(results.degradation, answers, sentences, disclosure(results.runs)),
        pooled=pooled,
        files=files,
        submissions=submissions,
        site=site,
    )
    path = output.write("report.html", report_page(page))
    if not quiet:
        _print_summary(sentences, tables)
    print(f"Wrote the tables, {len(pictures)} figures and {path.name} in {output.path}")
    for heading, *lines in () if quiet else results.degradation:
        print("", heading, *(f"- {line}" for line in lines), sep="\n")
    return page


def write_site_page(folder: Path, out: Path, site: Site) -> Page:
    """Write the report of a folder with runs to `out`, as a page of a site."""
    results = Results(folder, View())
    with writing_to(out) as output:
        return _write(results, output, View(), quiet=True, site=site)


def redraw(folder: Path) -> None:
    """Redraw a folder's figures, without rewriting its tables or its page."""
    if not runs_file(folder):
        return report(folder)
    results = Results(folder, View())
    figures = figures_of(results, tables := tables_of(results), main_map(results, tables))
    with writing_to(folder) as output:
        pictures = _draw(output, figures, results.figure_format)
    print(f"Drew {len(pictures)} figures in {folder}")


def _print_summary(sentences: Sequence[str], tables: Tables) -> None:
    """Print the finding and the headline table."""
    console = Console(markup=False, highlight=False, emoji=False)
    if len(main := headline_rows(tables["leaderboard"])):
        section = section_of(main)
        table = for_terminal(section, console.width)
        console.print(" ".join(sentences), "", table, section.note, sep="\n")
    if len(published := tables["published"]):
        means = published.groupby(["agent", "source"])[["mean", "published"]].mean().reset_index()
        console.print(means.to_string(index=False, float_format="{:.1f}".format))


def _draw(output: OutputFolder, figures: Figures, vector_format: str | None) -> dict[str, bytes]:
    """Write each figure, and return the PNGs by name."""
    pictures: dict[str, bytes] = {}
    # The number of these figures can change between two reports.
    earlier = [path.name.partition(".")[0] for path in output.path.glob("degradation*.png")]
    unused = ((name, None) for name in (*_REPLACED, *earlier) if name not in pictures)
    with themed():
        for name, figure in chain(figures, unused):
            if figure is not None:
                pictures[name] = as_png(figure)
            # Handle these first, because an old vector file is recognised by the PNG beside it.
            for suffix, encode in _VECTOR_FORMATS.items():
                if figure is not None and suffix == vector_format:
                    output.write(f"{name}.{suffix}", encode(figure))
                else:
                    output.remove(f"{name}.{suffix}")
            if figure is None:
                output.remove(f"{name}.png")
            else:
                output.write(f"{name}.png", pictures[name])
    return pictures
