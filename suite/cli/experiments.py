"""The commands that run experiments, and that read their results folders."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..startup import fast_imports
from .options import (
    Agents,
    ExperimentFile,
    RunCode,
    Tasks,
    Workers,
    command_line,
    split_names,
    trusted_experiment,
)

_Folders = Annotated[list[Path], Argument(help="One or more results folders.")]


def run(
    experiment: Annotated[str, Argument(help="A built-in experiment's name, or a TOML file.")],
    out: Annotated[Path | None, Option(help="The results folder.  [default: results/NAME]")] = None,
    seeds: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The number of seeds.  [default: the experiment's]"),
    ] = None,
    agents: Agents = None,
    tasks: Tasks = None,
    workers: Workers = None,
    address: Annotated[
        str | None, Option(help="Join the running Ray cluster at this address.")
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(help="The device on which neural agents train.")
    ] = "cpu",
    time_limit: Annotated[
        float | None,
        Option(
            min=0.001,
            max=1e7,
            metavar="SECONDS",
            help="Fail any run that takes more than this many seconds.",
        ),
    ] = None,
    save_policies: Annotated[
        bool, Option("--save-policies", help="Save each run's policy in the subfolder policies.")
    ] = False,
    tensorboard: Annotated[
        Path | None, Option(help="Write learning curves and losses for TensorBoard to this folder.")
    ] = None,
    stop_after: Annotated[
        float | None,
        Option(
            min=0.001,
            max=1e8,
            metavar="SECONDS",
            help="Stop after this many seconds, with exit status 3. Progress is saved, so the same "
            "command resumes the experiment.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only validate the experiment, and estimate its time.")
    ] = False,
) -> None:
    """Run or resume an experiment, and write its report."""
    with fast_imports():
        from ..commands import running
        from ..config.experiment_file import load_experiment
        from ..execution.conditions import keep_freed_memory

    chosen = load_experiment(experiment).narrowed(
        seeds=seeds, agents=split_names(agents), tasks=split_names(tasks), time_limit=time_limit
    )
    if dry_run:
        running.describe(chosen, device)
        return
    keep_freed_memory()
    status = running.run(
        chosen,
        out or Path("results", chosen.name),
        workers,
        address,
        device,
        command_line(),
        save_policies=save_policies,
        tensorboard=tensorboard,
        stop_after=stop_after,
    )
    raise typer.Exit(status)


def report(
    folders: _Folders,
    figures_only: Annotated[
        bool,
        Option("--figures-only", help="Redraw the figures, and leave the other files."),
    ] = False,
    agents: Agents = None,
    tasks: Tasks = None,
    protocol: Annotated[
        Literal["default", "offline", "oracle"] | None,
        Option(
            help="Report only this protocol for choosing hyperparameters: the agents' defaults, "
            "an offline choice from the dataset alone, or an oracle's choice by the true scores on "
            "other seeds."
        ),
    ] = None,
    highlight: Annotated[
        str | None, Option(help="Highlight these agents, separated by commas.")
    ] = None,
    figure_format: Annotated[
        Literal["pdf", "svg", "png"] | None,
        Option(
            "--format", help="A second format for figures. PNG is always written.  [default: pdf]"
        ),
    ] = None,
    width: Annotated[
        Literal["column", "page"] | None,
        Option(help="The degradation figure's width: 3.4 or 7.2 inches.  [default: page]"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The folder to write to.  [default: FOLDER/for-paper]")
    ] = None,
    site: Annotated[
        Path | None, Option(help="Write the reports of all the folders here, as one static site.")
    ] = None,
    manual: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="With --site: the folder of the built manual, to which the pages then link. It "
            "may be relative to the site.",
        ),
    ] = None,
) -> None:
    """Rebuild a folder's tables, figures and report.html.

    By default it rebuilds them in place, from the folder's CSV files. Any of --agents, --tasks,
    --protocol, --highlight, --format, --width and --out makes it export tables and figures for a
    paper instead, to FOLDER/for-paper or to --out.
    """
    with fast_imports():
        from ..commands.reporting import report_for_paper
        from ..reporting.report import redraw, report
        from ..reporting.site import write_site
        from ..reporting.view import View

    for_paper = any((agents, tasks, protocol, highlight, figure_format, width, out))
    if site:
        if for_paper or figures_only:
            raise typer.BadParameter("--site takes no other option but --manual")
        write_site(folders, site, manual or None)
    elif manual:
        raise typer.BadParameter("--manual needs --site")
    elif for_paper:
        if figures_only or len(folders) > 1:
            raise typer.BadParameter("output for a paper takes one folder, and no --figures-only")
        view = View(
            split_names(agents),
            split_names(tasks),
            protocol,
            split_names(highlight) or (),
            figure_format or "pdf",
            width or "page",
        )
        report_for_paper(folders[0], view, out)
    else:
        for folder in folders:
            redraw(folder) if figures_only else report(folder, quiet=len(folders) > 1)


def hyperparameters(
    folder: Annotated[Path, Argument(help="A results folder, or a submission.")],
    agents: Agents = None,
    tasks: Tasks = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Use only the runs with this seed.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE",
            help="Use only the runs with this value in runs.csv, as in size=1000. Repeat the "
            "option for more columns.",
        ),
    ] = None,
    every_run: Annotated[
        bool, Option("--all", help="Rebuild the dataset of every selected run, however many.")
    ] = False,
    output_format: Annotated[
        Literal["text", "markdown", "latex", "csv"],
        Option("--format", help="The format. CSV has a row for each run and hyperparameter."),
    ] = "text",
    run_code: RunCode = False,
    experiment: ExperimentFile = None,
) -> None:
    """Print the hyperparameters that a folder's runs used.

    It prints a table for each agent and implementation, with every default resolved, and trains
    nothing. Some defaults are computed from the data, so it rebuilds the runs' datasets: all of
    them if there are at most 20, and otherwise each task's smallest and largest.

    The exit status is 1 if it had to leave out runs that it could not rebuild exactly.
    """
    trusted = trusted_experiment(folder, run_code, experiment)
    with fast_imports():
        from ..commands.appendix import print_appendix
        from ..commands.resolving import Selection

    selection = Selection(split_names(agents), split_names(tasks), seed, where or (), every_run)
    raise typer.Exit(print_appendix(folder, selection, trusted, output_format))


def merge(
    folders: _Folders,
    out: Annotated[Path, Option(help="The folder for the merged results.")],
) -> None:
    """Merge several results folders, and write one report."""
    with fast_imports():
        from ..commands.merging import merge_folders

    merge_folders(folders, out, command_line())


def defaults(folders: _Folders) -> None:
    """Print the defaults that the benchmark's rule chooses.

    It reads each agent's pessimism grid from the results folders, and changes nothing. Of the
    values whose mean score is within 1 point of the best, the rule takes the middle one. With
    continuous actions it leaves out the grid's ends, and prefers the range that the authors use.

    The exit status is 1 if any agent's current default differs from the chosen one.
    """
    with fast_imports():
        from ..studies.defaults.rule import choose_defaults

    table = choose_defaults(folders)
    print(table.to_string(index=False))
    raise typer.Exit(int(not table["agrees"].all()))
