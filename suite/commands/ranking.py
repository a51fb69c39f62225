"""What `pessibench leaderboard` does: rank the submissions among the published runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...envs.errors import InputError
from ..reporting.report import write_report
from ..storage.benchmark import PUBLISHED, published_runs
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
from ..verification.checks import without_training
from ..verification.judging import shown
from ..verification.origins import Origins
from ..verification.plan import plan_of
from .origin import this_origin

MARK = " (submitted)"


def with_submissions(folders: Sequence[Path]) -> tuple[pd.DataFrame, dict[str, str]]:
    """The published runs and theirs, and a description under each one's marked label."""
    parts, described = [with_timings(published_runs(), PUBLISHED)], {}
    for folder in folders:
        if (stated := read_submission(folder)) is None:
            raise InputError(f"{folder} is no submission. `pessibench submit` makes one")
        plan, runs, label = plan_of(folder), read_runs(folder, whole=True), stated.agent + MARK
        origins = Origins(plan.origin, this_origin())
        if faults := without_training(folder, plan, runs, {}, origins).faults:
            raise InputError("\n  ".join([f"{folder} can't be ranked:", *shown(faults)]))
        if label in described:
            raise InputError(f"two submissions are called {stated.agent!r}")
        parts.append(with_timings(runs, folder).assign(agent=label))
        budget = f"Settings tried: {stated.settings_tried}, on {stated.tuned_on}."
        described[label] = (
            f"{stated.description} Its authors ran it, with {plan.origin.release}. {budget}"
        )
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
    if folders:
        print(
            "The submissions' runs were not made again. `pessibench verify DIR --run-code` "
            "shows whether a method still gives them."
        )
