"""The commands with which a method is checked, submitted and ranked."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..startup import lasting_imports
from .options import Workers, command_line


def check(
    agent: Annotated[str, Argument(help="A registered agent's name, or a Python file.")],
) -> None:
    """Run the conformance checks that every built-in agent passes."""
    with lasting_imports():
        from ...algorithms.contract import check_agent
        from ...algorithms.registry import agents_in, make_agent

    failed = False
    for name in agents_in(Path(agent)) if agent.endswith(".py") else [agent]:
        print(name)
        shown = set[str]()
        for spaces, test, problem, is_warning, traceback in check_agent(make_agent(name)):
            verdict = "warning" if is_warning else "FAILED" if problem else "ok"
            print(f"  {verdict:8}{spaces}: {test}{f': {problem}' if problem else ''}")
            if traceback and problem not in shown:  # one fault breaks most of the checks
                print(traceback)
                shown.add(str(problem))
            failed |= verdict == "FAILED"
    raise typer.Exit(int(failed))


def submit(
    file: Annotated[Path, Argument(help="The Python file that registers your method.")],
    settings_tried: Annotated[
        int, Option(min=1, help="How many settings you tried, in choosing these.")
    ],
    tuned_on: Annotated[str, Option(help="The data on which you tried them.")],
    agent: Annotated[str | None, Option(help="Its name, if the file registers several.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", help="A setting, as TOML: penalty=0.3. Repeat it.")
    ] = None,
    track: Annotated[
        Literal["tables", "features", "all"], Option(help="The part of core to enter.")
    ] = "all",
    out: Annotated[Path | None, Option(help="[default: submissions/NAME]")] = None,
    workers: Workers = None,
) -> None:
    """Run your method on core's cells, rank it against the published runs, and pack it."""
    with lasting_imports():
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
    runs: Annotated[int, Option(min=1, help="How many runs of each agent to recompute.")] = 10,
    seed: Annotated[int | None, Option(min=0, help="Fixes the sample.  [default: random]")] = None,
    run_code: Annotated[
        bool, Option("--run-code", help="Run its author's own methods, tasks and logs too.")
    ] = False,
    experiment: Annotated[
        Path | None, Option(help="The file that names those.  [default: DIR/experiment.toml]")
    ] = None,
) -> None:
    """Recompute a sample of a folder's runs, and check its cells and tables.

    The status is 0 if they agree, 1 if not, and 2 if it can't tell.
    """
    if experiment and not run_code:
        raise typer.BadParameter("--experiment runs the code that it names, so add --run-code")
    with lasting_imports():
        from ..commands import verifying

    trusted = (experiment or folder / "experiment.toml") if run_code else None
    raise typer.Exit(verifying.verify(folder, runs, seed, trusted))


def leaderboard(
    submissions: Annotated[list[Path] | None, Argument(help="Submissions' folders.")] = None,
    out: Annotated[Path, Option(help="The results folder.")] = Path("results", "leaderboard"),
) -> None:
    """Report the published runs of core, with any submissions marked among them."""
    with lasting_imports():
        from ..commands.ranking import write_leaderboard

    write_leaderboard(submissions or (), out, command_line())
