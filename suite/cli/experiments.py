"""The commands that run experiments, and report them."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..startup import lasting_imports
from . import table_options as table
from .options import Json, Workers, command_line


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def run(
    experiment: Annotated[str, Argument(help="A built-in experiment's name, or a TOML file.")],
    out: Annotated[Path | None, Option(help="The results folder.  [default: results/NAME]")] = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds.")] = None,
    agents: Annotated[str | None, Option(help="Only these agents: a,b.")] = None,
    tasks: Annotated[str | None, Option(help="Only these tasks: x,y.")] = None,
    workers: Workers = None,
    address: Annotated[str | None, Option(help="Join this running Ray cluster.")] = None,
    device: Annotated[Device, Option(help="Where neural agents train.")] = Device.CPU,
    time_limit: Annotated[
        float | None, Option(min=0.001, max=1e7, help="Seconds for one run, after which it fails.")
    ] = None,
    save_policies: Annotated[
        bool, Option("--save-policies", help="Keep each run's policy, in DIR/policies.")
    ] = False,
    tensorboard: Annotated[
        Path | None, Option(help="Write live curves and losses to this folder.")
    ] = None,
    stop_after: Annotated[
        float | None,
        Option(min=0.001, max=1e8, help="Seconds after which to save, and exit with status 3."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check it, and give its size and likely time.")
    ] = False,
) -> None:
    """Run or resume an experiment, and report it."""
    with lasting_imports():
        from ..commands import running
        from ..config.experiment_file import load_experiment
        from ..execution.conditions import keep_freed_memory

    chosen = load_experiment(experiment).narrowed(
        seeds=seeds, agents=table.names(agents), tasks=table.names(tasks), time_limit=time_limit
    )
    if dry_run:
        running.describe(chosen, device.value)
        return
    keep_freed_memory()
    out, command = out or Path("results", chosen.name), command_line()
    where = workers, address, device.value
    raise typer.Exit(
        running.run(
            chosen,
            out,
            *where,
            command,
            save_policies=save_policies,
            tensorboard=tensorboard,
            stop_after=stop_after,
        )
    )


def report(
    folders: Annotated[list[Path], Argument(help="Folders with a runs.csv.")],
    figures_only: Annotated[
        bool, Option("--figures-only", help="Leave the tables and the page as they are.")
    ] = False,
    agents: Annotated[str | None, Option(help="Only these agents: a,b.")] = None,
    tasks: Annotated[str | None, Option(help="Only these tasks: x,y.")] = None,
    protocol: Annotated[
        Literal["default", "offline", "oracle"] | None, Option(help="Only this protocol.")
    ] = None,
    highlight: Annotated[str | None, Option(help="Agents that stand out: a,b.")] = None,
    figure_format: Annotated[
        Literal["pdf", "svg", "png"] | None,
        Option("--format", help="The figures' format, besides PNG.  [default: pdf]"),
    ] = None,
    out: Annotated[Path | None, Option(help="[default: DIR/for-paper]")] = None,
    site: Annotated[Path | None, Option(help="Write them all here, as one static site.")] = None,
) -> None:
    """Remake the tables, figures and page from the CSV files in a folder.

    Every option but --figures-only and --site makes output for a paper, in another folder.
    """
    with lasting_imports():
        from ..commands.reporting import report_for_paper
        from ..reporting.report import redraw, report
        from ..reporting.site import write_site
        from ..reporting.view import View

    for_paper = any((agents, tasks, protocol, highlight, figure_format, out))
    if site:
        if for_paper or figures_only:
            raise typer.BadParameter("--site takes no other option")
        write_site(folders, site)
        return
    if for_paper:
        if figures_only or len(folders) > 1:
            raise typer.BadParameter("output for a paper takes one folder, and no --figures-only")
        view = View(
            table.names(agents),
            table.names(tasks),
            protocol,
            table.names(highlight) or (),
            figure_format or "pdf",
        )
        report_for_paper(folders[0], view, out)
        return
    for folder in folders:
        redraw(folder) if figures_only else report(folder, quiet=len(folders) > 1)


def merge(
    folders: Annotated[list[Path], Argument(help="Results folders, as from several machines.")],
    out: Annotated[Path, Option(help="The folder for the joined results.")],
) -> None:
    """Join the runs of several results folders, and report them."""
    with lasting_imports():
        from ..commands.merging import merge_folders

    merge_folders(folders, out, command_line())


def list_names(as_json: Json = False) -> None:
    """List the agents, tasks and built-in experiments."""
    with lasting_imports():
        from ...algorithms.registry import agent_names
        from ...envs.tasks.registry import task_names
        from ..config.experiment_file import built_in_experiments

    names = {"agents": agent_names(), "tasks": task_names(), "experiments": built_in_experiments()}
    lines = (f"{kind}: {', '.join(listed)}" for kind, listed in names.items())
    print(json.dumps(names) if as_json else "\n".join(lines))
