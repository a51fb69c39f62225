"""The tables and figures of a report, computed from a results folder."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ..analysis.audit import audit_table
from ..analysis.claims import claims_table
from ..analysis.coverage import coverage_table
from ..analysis.critics import critics_table, of_runs
from ..analysis.degradation import curve_table, degradation_table, pair_table
from ..analysis.gains import gain_table
from ..analysis.leaderboard import improvement_table, leaderboard, profile_table
from ..analysis.protocols import (
    budget_table,
    by_protocol,
    grid_runs,
    selection_table,
    settings_table,
)
from ..analysis.published import published_table
from ..analysis.regimes import TaskMap, pooled_map, regime_table, repeats_the_runs, task_maps
from ..analysis.scores import groups, named_groups, scored
from ..analysis.sweep_curves import area_table, cvar_table
from ..analysis.tracks import task_tracks, tracks_of, with_tracks
from ..storage.results import (
    focus_of,
    read_critic_errors,
    read_curves,
    read_manifest,
    read_runs,
    with_timings,
)
from ..storage.study_tables import file_stem, read_studies
from ..study import study_named, study_names
from .critic_figures import critic_curve_figure, critic_figure
from .curve_figures import curve_figures
from .degradation_figure import degradation_figures
from .degradation_finding import degradation_finding
from .featured import MAX_LINES, Featured, by_priority
from .figures import score_figures
from .finding import headline_rows
from .map_figure import map_figure
from .style import styles_of
from .table_figures import audit_figure, budget_figure, gain_figure, profile_figure
from .view import View

Tables = Mapping[str, pd.DataFrame]
Figures = Iterable[tuple[str, Figure | None]]


class Results:
    """The runs and the studies' measurements of a folder, restricted to a view."""

    def __init__(self, folder: Path, view: View) -> None:
        self.folder, self.manifest, self.view = folder, read_manifest(folder), view
        self.named = named_groups(self.manifest)
        self.runs = view.narrowed(scored(with_timings(read_runs(folder), folder)), self.named)
        self.size_names = self.manifest.get("experiment", {}).get("size_names", ())
        self.curves, self.grid = read_curves(folder), grid_runs(self.runs)
        selector = self.manifest.get("experiment", {}).get("selector")
        self.protocols = view.protocols(by_protocol(self.runs, selector))
        # The protocol that the regime map, the figures and table.tex show.
        self.protocol = view.protocol or "default"
        self.drawn = with_tracks(
            self.protocols.get(self.protocol, self.runs.head(0)), self.manifest
        )
        self.defaults = self.runs[self.runs["setting"] == ""]
        self.critic_errors = of_runs(read_critic_errors(folder), self.defaults)
        self.tracks = tracks_of(self.drawn)
        self.studies = {} if view.agents or view.tasks else read_studies(folder, self.drawn)
        is_measured = any(study_named(name).parts for name in self.studies)
        self.figure_format = view.figure_format or ("pdf" if is_measured else None)
        joining = [rows for name, rows in self.studies.items() if study_named(name).audit_claims]
        self.audited = pd.concat(
            [self.drawn, *(r.assign(level=0) for r in joining)], ignore_index=True
        )
        agents = [*self.runs["agent"].unique(), *self.audited["agent"].unique()]
        self.styles = styles_of(agents, view.highlight)
        self.focus = view.agents or focus_of(self.manifest)
        self.priority = by_priority(self.runs, [*view.highlight, *self.focus])

    @cached_property
    def degradation(self) -> list[list[str]]:
        """Each track's finding, as a heading and its lines."""
        return [degradation_finding(track.balanced()) for track in self.tracks]


def main_map(results: Results, tables: Tables) -> TaskMap | None:
    """Return the pooled regime map of the tasks that the finding is about."""
    main = headline_rows(tables["leaderboard"])
    tasks = json.loads(main["tasks"].iloc[0]) if len(main) else []
    return pooled_map(results.drawn, tasks, results.size_names)


def tables_of(results: Results) -> dict[str, pd.DataFrame]:
    """Compute every table, by the name of its CSV file."""
    protocols, audit = results.protocols, audit_table(results.audited)
    grouped = {
        (name, group): group_runs
        for name, runs in protocols.items()
        for group, group_runs in groups(runs, results.named).items()
    }
    detailed = {key: runs for key, runs in grouped.items() if key[0] == results.protocol}
    detailed |= {key: runs for key, runs in grouped.items() if runs["task"].nunique() > 1}
    by_regime = {} if repeats_the_runs(results.runs) else protocols
    return {
        **_degradation_tables(results),
        "regimes": regime_table(results.drawn if by_regime else results.drawn.head(0)),
        "profiles": profile_table(detailed),
        "gains": gain_table(results.drawn, results.manifest),
        "budget": budget_table(results.grid),
        "audit": audit,
        "critics": critics_table(results.critic_errors),
        "leaderboard": leaderboard(grouped, protocols),
        "improvement": improvement_table(detailed),
        "auc": area_table(by_regime),
        "cvar": cvar_table(by_regime),
        "settings": settings_table(results.grid),
        "selection": selection_table(results.runs),
        "published": published_table(results.drawn, results.manifest),
        "claims": claims_table(results.studies, audit),
    }


def _degradation_tables(results: Results) -> dict[str, pd.DataFrame]:
    """Compute the tables of the tracks. Only degradation.csv also has each pooled task alone."""
    parts = {part.name: part for track in results.tracks for part in track.groups()}
    pooled = [task for track in results.tracks for task in track.tasks if task not in parts]
    alone = task_tracks(results.drawn[results.drawn["task"].isin(pooled)])
    return {
        "degradation": degradation_table([*parts.values(), *(task.balanced() for task in alone)]),
        "degradation_pairs": pair_table(parts.values()),
        "degradation_curves": curve_table(parts.values()),
        "coverage": coverage_table(parts.values()),
    }


def study_figures(studies: Tables) -> Figures:
    for name in study_names():
        yield file_stem(name), study_named(name).draw(studies[name]) if name in studies else None


def figures_of(results: Results, tables: Tables, pooled: TaskMap | None) -> Figures:
    """Yield every figure with its name, or None in its place if there is nothing to show."""
    styles, view = results.styles, results.view
    featured = Featured(results.priority, max(MAX_LINES, len(view.agents or ())))
    yield from degradation_figures(
        results.tracks, styles, results.focus, view.highlight, view.width, results.size_names
    )
    yield "regimes", map_figure([pooled] if pooled else task_maps(tables["regimes"]))
    yield from study_figures(results.studies)
    for name, figure in score_figures(featured.rows(results.drawn, "task"), styles):
        yield name, featured.noted(figure, results.drawn, "task")
    for name, figure in curve_figures(featured.rows(results.runs, "task"), results.curves, styles):
        yield name, featured.noted(figure, results.runs, "task")
    yield "critics", critic_figure(results.critic_errors)
    yield "critic_curves", critic_curve_figure(of_runs(results.curves, results.defaults))
    yield "gains", gain_figure(tables["gains"], styles)
    profiles, budget = tables["profiles"], tables["budget"]
    figure = profile_figure(featured.rows(profiles, "group"), styles)
    yield "profiles", featured.noted(figure, profiles, "group")
    figure = budget_figure(featured.rows(budget, "task"), styles)
    yield "budget", featured.noted(figure, budget, "task")
    yield "audit", audit_figure(tables["audit"], styles)
