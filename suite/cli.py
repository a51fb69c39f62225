"""The `pessibench` command. Each command imports what it needs, so that `--help` is quick."""

import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from . import table_options as table
from .startup import lasting_imports

app = typer.Typer(
    help="Which kind of pessimism works in offline RL, and under how much data coverage?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_Json = Annotated[bool, Option("--json", help="Print JSON.")]
_Workers = Annotated[
    int | None, Option(min=0, help="Ray workers, or 0 for no Ray.  [default: one a core]")
]


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Layout(StrEnum):
    D4RL = "d4rl"
    MINARI = "minari"


@app.command()
def run(
    experiment: Annotated[str, Argument(help="A built-in experiment's name, or a TOML file.")],
    out: Annotated[Path | None, Option(help="The results folder.  [default: results/NAME]")] = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds.")] = None,
    agents: Annotated[str | None, Option(help="Only these agents: a,b.")] = None,
    tasks: Annotated[str | None, Option(help="Only these tasks: x,y.")] = None,
    workers: _Workers = None,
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
        from .commands import running
        from .config.experiment_file import load_experiment
        from .execution.conditions import keep_freed_memory

    chosen = load_experiment(experiment).narrowed(
        seeds=seeds, agents=table.names(agents), tasks=table.names(tasks), time_limit=time_limit
    )
    if dry_run:
        running.describe(chosen, device.value)
        return
    keep_freed_memory()
    out, command = out or Path("results", chosen.name), _command()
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


@app.command()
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
        from .commands.reporting import report_for_paper
        from .reporting.report import redraw, report
        from .reporting.site import write_site
        from .reporting.view import View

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


@app.command()
def merge(
    folders: Annotated[list[Path], Argument(help="Results folders, as from several machines.")],
    out: Annotated[Path, Option(help="The folder for the joined results.")],
) -> None:
    """Join the runs of several results folders, and report them."""
    with lasting_imports():
        from .commands.merging import merge_folders

    merge_folders(folders, out, _command())


@app.command()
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

    The status is 0 if they agree, and 1 if not.
    """
    if experiment and not run_code:
        raise typer.BadParameter("--experiment runs the code that it names, so add --run-code")
    with lasting_imports():
        from .commands import verifying

    trusted = (experiment or folder / "experiment.toml") if run_code else None
    raise typer.Exit(verifying.verify(folder, runs, seed, trusted))


@app.command()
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
    workers: _Workers = None,
) -> None:
    """Run your method on core's cells, rank it against the published runs, and pack it."""
    with lasting_imports():
        from .commands import submitting
        from .execution.conditions import keep_freed_memory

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
            command=_command(),
        )
    )


@app.command()
def leaderboard(
    submissions: Annotated[list[Path] | None, Argument(help="Submissions' folders.")] = None,
    out: Annotated[Path, Option(help="The results folder.")] = Path("results", "leaderboard"),
) -> None:
    """Report the published runs of core, with any submissions marked among them."""
    with lasting_imports():
        from .commands.ranking import write_leaderboard

    write_leaderboard(submissions or (), out, _command())


@app.command("list")
def list_names(as_json: _Json = False) -> None:
    """List the agents, tasks and built-in experiments."""
    with lasting_imports():
        from ..algorithms.registry import agent_names
        from ..envs.tasks.registry import task_names
        from .config.experiment_file import built_in_experiments

    names = {"agents": agent_names(), "tasks": task_names(), "experiments": built_in_experiments()}
    lines = (f"{kind}: {', '.join(listed)}" for kind, listed in names.items())
    print(json.dumps(names) if as_json else "\n".join(lines))


@app.command()
def inspect(
    data: Annotated[str, Argument(help="A table or other file, a D4RL name, or a Minari dataset.")],
    env: Annotated[str | None, Option(help="A Gymnasium id that gives the spaces.")] = None,
    max_episode_steps: Annotated[
        int | None, Option(min=1, help="The step limit, for a file that marks no timeouts.")
    ] = None,
    terminals_end_episodes: Annotated[
        bool | None, Option(help="Whether a terminal row is the last of its episode.")
    ] = None,
    as_json: _Json = False,
    episode: table.Episode = None,
    step: table.Step = None,
    action: table.Action = None,
    reward: table.Reward = None,
    terminal: table.Terminal = None,
    timeout: table.Timeout = None,
    propensity: table.Propensity = None,
    allowed: table.Allowed = None,
    features: table.Features = None,
    ignore: table.Ignore = None,
    categorical: table.Categorical = None,
    action_kind: table.ActionKind = None,
    cut_short: table.CutShort = False,
    separator: table.Separator = None,
    decimal: table.Decimal = None,
    encoding: table.Encoding = None,
    skip_lines: table.SkipLines = 0,
    sheet: table.Sheet = None,
) -> None:
    """Check a dataset, and say what it holds."""
    reading = table.reading(locals())
    with lasting_imports():
        from .commands.inspection import inspect_data

    facts = inspect_data(data, env, max_episode_steps, terminals_end_episodes, *reading)
    if as_json:
        print(json.dumps(facts))
        return
    warnings = facts.pop("warnings")
    for name, value in [*facts.items(), *(("warning", warning) for warning in warnings)]:
        print(
            f"{name + ':':19}{value:.6g}" if isinstance(value, float) else f"{name + ':':19}{value}"
        )


@app.command()
def collect(
    task: Annotated[
        str, Argument(help="A built-in task or, with --policy, a Gymnasium id or D4RL name.")
    ],
    out: Annotated[Path, Option(help="A new .hdf5 file, or a new folder for Minari.")],
    layout: Annotated[
        Layout | None, Option("--format", help="[default: d4rl if --out has a suffix, else minari]")
    ] = None,
    size: Annotated[int | None, Option(min=1, help="Transitions.  [default: the task's]")] = None,
    behavior: Annotated[str | None, Option(help="One of the task's behaviours.")] = None,
    policy: Annotated[
        Path | None, Option(help="A file with an actor in D4RL's metadata/policy layout.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write a task's dataset in D4RL's layout or Minari's."""
    with lasting_imports():
        from .commands.collection import collect_data

    as_minari = not out.suffix if layout is None else layout is Layout.MINARI
    data = collect_data(task, out, as_minari, size, behavior, policy, seed)
    print(f"Wrote {len(data):,} transitions in {data.episodes:,} episodes to {out}")


@app.command()
def compare(
    log: Annotated[str, Argument(help="A table, or anything else that `inspect` reads.")],
    out: Annotated[Path | None, Option(help="[default: results/compare-NAME]")] = None,
    gamma: Annotated[float, Option(help="The discount. It may be 1 if every episode ends.")] = 0.99,
    agents: Annotated[str | None, Option(help="Only these agents: a,b.")] = None,
    grids: Annotated[bool, Option("--grids", help="Try each agent's pessimism grid too.")] = False,
    env: Annotated[str | None, Option(help="A Gymnasium id or task, for true returns.")] = None,
    max_episode_steps: Annotated[int | None, Option(min=1, help="The step limit.")] = None,
    reward_range: Annotated[
        tuple[float, float] | None, Option(help="The lowest and highest possible reward.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    workers: _Workers = None,
    candidate: Annotated[
        str | None, Option(help="Columns with a rule's actions or probabilities, to score it.")
    ] = None,
    episode: table.Episode = None,
    step: table.Step = None,
    action: table.Action = None,
    reward: table.Reward = None,
    terminal: table.Terminal = None,
    timeout: table.Timeout = None,
    propensity: table.Propensity = None,
    allowed: table.Allowed = None,
    features: table.Features = None,
    ignore: table.Ignore = None,
    categorical: table.Categorical = None,
    action_kind: table.ActionKind = None,
    cut_short: table.CutShort = False,
    separator: table.Separator = None,
    decimal: table.Decimal = None,
    encoding: table.Encoding = None,
    skip_lines: table.SkipLines = 0,
    sheet: table.Sheet = None,
) -> None:
    """Say whether your own log shows a better policy than the one that made it, and save that."""
    roles, dialect = table.reading(locals())
    with lasting_imports():
        from .compare.command import Request, compare_log
        from .execution.conditions import keep_freed_memory

    keep_freed_memory()
    request = Request(
        log=log,
        out=out or Path("results", f"compare-{Path(log).stem}"),
        roles=roles,
        dialect=dialect,
        agents=table.names(agents) or (),
        grids=grids,
        gamma=gamma,
        seed=seed,
        env=env,
        max_episode_steps=max_episode_steps,
        reward_range=reward_range,
        workers=workers,
        command=_command(),
    )
    raise typer.Exit(compare_log(request))


@app.command()
def check(
    agent: Annotated[str, Argument(help="A registered agent's name, or a Python file.")],
) -> None:
    """Run the conformance checks that every built-in agent passes."""
    with lasting_imports():
        from ..algorithms.contract import check_agent
        from ..algorithms.registry import agents_in, make_agent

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


def _command() -> str:
    return shlex.join(["pessibench", *sys.argv[1:]])


def main() -> None:
    try:
        app()
    except (ValueError, OSError) as error:
        from ..envs.errors import InputError

        if not isinstance(error, InputError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, ChildProcessError) else 2)
