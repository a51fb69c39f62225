"""The commands that describe, check, submit, verify and rank methods."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..startup import fast_imports
from .options import ExperimentFile, Json, RunCode, Workers, command_line, trusted_experiment


def list_names(
    name: Annotated[
        str | None,
        Argument(help="An agent or a task to describe, or a Python file that registers agents."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List agents, tasks and experiments, or describe one.

    Given an agent, it prints each hyperparameter with its meaning, its symbol in the paper and its
    default for each kind of task. Given a task, it prints the task's description and options.
    """
    with fast_imports():
        from ..commands.listing import listing

    print(listing(name, as_json))


def check(
    agent: Annotated[str, Argument(help="A registered agent's name, or a Python file.")],
) -> None:
    """Check that an agent behaves as the benchmark requires.

    On small datasets, it checks that the agent refuses unsupported spaces, takes valid actions,
    repeats its policy for a seed, is unaffected by runs trained beside it, leaves the dataset
    unchanged, resumes from a checkpoint, and is affected by its pessimism grid.

    Every built-in agent passes. The exit status is 1 if a check fails.
    """
    with fast_imports():
        from ..commands.checking import check_agents

    raise typer.Exit(check_agents(agent))


def submit(
    file: Annotated[Path, Argument(help="The Python file that registers your method.")],
    settings_tried: Annotated[
        int,
        Option(min=1, metavar="N", help="The number of hyperparameter settings that you tried."),
    ],
    tuned_on: Annotated[str, Option(help="The data on which you tried them.")],
    agent: Annotated[
        str | None, Option(help="The method's name, if the file registers several.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Set a hyperparameter, as in penalty=0.3, with the value in TOML syntax. Repeat "
            "the option for more.",
        ),
    ] = None,
    track: Annotated[
        Literal["tables", "features", "all", "deep"],
        Option(
            help="The tasks to run on: `core`'s tabular ones without features (tables), those "
            "with linear features (features), both of those (all), or those with continuous "
            "actions (deep)."
        ),
    ] = "all",
    out: Annotated[
        Path | None, Option(help="The submission's folder.  [default: submissions/NAME]")
    ] = None,
    workers: Workers = None,
) -> None:
    """Run your method on the benchmark, as a submission.

    It runs the method on the datasets of the experiment `core` or `deep`, ranks it against the
    published runs, and packs its code and results into a folder that others can verify.

    On `deep`, a method's `steps`, `batch_size` and `hidden` are set to the benchmark's budget.
    --set may lower them, but not raise them.
    """
    with fast_imports():
        from ..commands import submitting
        from ..execution.conditions import keep_freed_memory

    keep_freed_memory()
    raise typer.Exit(
        submitting.submit(
            file,
            name=agent,
            settings=settings or (),
            track=track,
            settings_tried=settings_tried,
            tuned_on=tuned_on,
            out=out,
            workers=workers,
        )
    )


def verify(
    folder: Annotated[Path, Argument(help="A results folder, or a submission.")],
    runs: Annotated[
        int, Option(min=1, metavar="N", help="The number of runs to recompute per agent.")
    ] = 10,
    seed: Annotated[
        int | None,
        Option(min=0, metavar="N", help="The seed that draws those runs.  [default: random]"),
    ] = None,
    run_code: RunCode = False,
    experiment: ExperimentFile = None,
) -> None:
    """Check a results folder by recomputing some runs.

    It also checks that no run is missing, and that the tables follow from the runs. The exit status
    is 0 if everything agrees, 1 if something differs, and 2 if it can't tell, as when some runs
    need --run-code, or a difference may come from another release or another machine's rounding.
    """
    trusted = trusted_experiment(folder, run_code, experiment)
    with fast_imports():
        from ..commands import verifying

    raise typer.Exit(verifying.verify(folder, runs, seed, trusted))


def leaderboard(
    submissions: Annotated[
        list[Path] | None,
        Argument(help="The folders of the submissions to include."),
    ] = None,
    benchmark: Annotated[
        Literal["core", "deep"] | None,
        Option(help="The benchmark to rank on.  [default: the submissions', or else core]"),
    ] = None,
    out: Annotated[Path, Option(help="The results folder.")] = Path("results", "leaderboard"),
    report: Annotated[
        bool, Option(help="Whether to write its tables, figures and page, or only its runs.")
    ] = True,
) -> None:
    """Rank submissions among the published runs of `core` or `deep`."""
    with fast_imports():
        from ..commands.ranking import write_leaderboard

    write_leaderboard(submissions or (), benchmark, out, command_line(), report)
