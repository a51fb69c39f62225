"""What `pessibench leaderboard` does: rank the submissions among the published runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...envs.errors import InputError
from ..reporting.report import write_report
from ..storage.benchmark import PUBLISHED
from ..storage.output_folder import writing_to
from ..storage.results import (
    RUN_COLUMNS,
    RUN_KEY,
    read_manifest,
    read_runs,
    with_timings,
    write_results,
)
from ..storage.submission import read_submission
from ..verification.consistency import inconsistencies
from ..verification.plan import plan_of

MARK = " (submitted)"


def with_submissions(folders: Sequence[Path]) -> tuple[pd.DataFrame, dict[str, str]]:
    """The published runs and theirs, and a description under each one's marked label."""
    parts, described = [with_timings(read_runs(PUBLISHED, whole=True), PUBLISHED)], {}
    for folder in folders:
        if (stated := read_submission(folder)) is None:
            raise InputError(f"{folder} is no submission. `pessibench submit` makes one")
        runs, label = read_runs(folder, whole=True), stated.agent + MARK
        # A missing cell would drop out of every other agent's mean too.
        if fault := next(inconsistencies(runs, plan_of(folder), {}), None):
            raise InputError(f"{folder}: {fault}")
        if label in described:
            raise InputError(f"two submissions are called {stated.agent!r}")
        parts.append(with_timings(runs, folder).assign(agent=label))
        budget = f"Settings tried: {stated.settings_tried}, on {stated.tuned_on}."
        described[label] = f"{stated.description} Its authors ran it. {budget}"
    return pd.concat(parts, ignore_index=True).sort_values(RUN_KEY), described


def write_leaderboard(folders: Sequence[Path], out: Path, command: str) -> None:
    runs, described = with_submissions(folders)
    published = read_manifest(PUBLISHED)
    manifest = {
        "command": command,
        "experiment": published["experiment"] | {"name": "leaderboard", "beside": "submissions"},
        "submissions": described,
    }
    tables = {"runs.csv": runs[RUN_COLUMNS], "timings.csv": runs[[*RUN_KEY, "train_seconds"]]}
    with writing_to(out) as output:
        write_results(output, tables, manifest)
        write_report(output)
