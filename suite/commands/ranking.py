"""`pessibench leaderboard`: rank submissions among the published runs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...envs.errors import InputError
from ..reporting.report import write_report
from ..storage.archive import SUBMISSION_ARCHIVE, archive, archive_stem
from ..storage.benchmark import published_folder, published_runs
from ..storage.budget import Budget
from ..storage.output_folder import writing_to
from ..storage.results import (
    RUN_COLUMNS,
    RUN_KEY,
    focus_of,
    read_manifest,
    read_runs,
    with_timings,
    write_results,
)
from ..storage.submission import MARK, Submission, benchmark_for, read_submission
from ..study import EXPERIMENT_FILE
from ..verification.checks import without_training
from ..verification.findings import shown
from ..verification.origins import Origins
from ..verification.plan import plan_of
from .origin import this_origin


def with_submissions(
    folders: Sequence[Path], benchmark: str = "core"
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a benchmark's published and submitted runs, and each submission's description.

    Submissions to another benchmark are left out.
    """
    parts, descriptions = list[pd.DataFrame](), dict[str, str]()
    for folder in folders:
        if benchmark_for((submission := _submission(folder)).track) != benchmark:
            continue
        plan, runs, label = plan_of(folder), read_runs(folder, whole=True), submission.agent + MARK
        if plan.other_version:
            raise InputError(f"{folder} {plan.version_notice}")
        origins = Origins(plan.origin, this_origin())
        if faults := without_training(folder, plan, runs, {}, origins).faults:
            raise InputError("\n  ".join([f"{folder} can't be ranked:", *shown(faults)]))
        if label in descriptions:
            raise InputError(f"two submissions are called {submission.agent!r}")
        parts.append(with_timings(runs, folder).assign(agent=label))
        tuning = f"Settings tried: {submission.settings_tried}, on {submission.tuned_on}."
        descriptions[label] = (
            f"{submission.description} Its authors ran it, with {plan.origin.release}. {tuning}"
        )
        if budget := Budget.of(benchmark):
            descriptions[label] += " " + budget.statement(plan.parts[0].agents[0].model_extra or {})
    published = with_timings(published_runs(benchmark), published_folder(benchmark))
    return pd.concat([published, *parts], ignore_index=True).sort_values(RUN_KEY), descriptions


def _submission(folder: Path) -> Submission:
    if (submission := read_submission(folder)) is None:
        raise InputError(f"{folder} is not a submission. `pessibench submit` makes one")
    return submission


def write_leaderboard(
    folders: Sequence[Path], benchmark: str | None, out: Path, command: str, report: bool = True
) -> None:
    """Write a results folder of the published and the submitted runs, with their archives.

    The benchmark is by default that of the submissions, or `core` if there are none.
    """
    entered = {folder: benchmark_for(_submission(folder).track) for folder in folders}
    if benchmark is None and len({*entered.values()}) > 1:
        raise InputError("these are submissions to both core and deep. Choose with --benchmark")
    benchmark = benchmark or next(iter(entered.values()), "core")
    for folder in folders:
        if entered[folder] != benchmark:
            print(f"{folder} is left out, since it is a submission to {entered[folder]}.")
    runs, descriptions = with_submissions(folders, benchmark)
    published = read_manifest(published_folder(benchmark))
    focus = [*focus_of(published), *descriptions]
    manifest = {
        "command": command,
        "experiment": published["experiment"]
        | {"name": "leaderboard", "beside": "submissions", "focus": focus},
        "submissions": descriptions,
    }
    tables = {"runs.csv": runs[RUN_COLUMNS], "timings.csv": runs[[*RUN_KEY, "train_seconds"]]}
    with writing_to(out) as output:
        write_results(output, tables, manifest)
        for stale in out.glob(SUBMISSION_ARCHIVE.format("*")):
            output.remove(stale.name)
        for folder in (folder for folder in folders if entered[folder] == benchmark):
            stem = archive_stem((submission := _submission(folder)).agent)
            files = [*submission.files, EXPERIMENT_FILE]
            output.write(SUBMISSION_ARCHIVE.format(stem), archive(folder, stem, files))
        if report:
            write_report(output)
    if descriptions:
        print(
            "The submissions' runs were not recomputed. `pessibench verify DIR --run-code` "
            "shows whether a method still reproduces them."
        )
