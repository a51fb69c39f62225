"""The commands that read a log, or write one."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..startup import lasting_imports
from . import table_options as table
from .options import Json, Workers, command_line


class Layout(StrEnum):
    D4RL = "d4rl"
    MINARI = "minari"


def inspect(
    data: Annotated[str, Argument(help="A table or other file, a D4RL name, or a Minari dataset.")],
    env: Annotated[str | None, Option(help="A Gymnasium id that gives the spaces.")] = None,
    max_episode_steps: Annotated[
        int | None, Option(min=1, help="The step limit, for a file that marks no timeouts.")
    ] = None,
    terminals_end_episodes: Annotated[
        bool | None, Option(help="Whether a terminal row is the last of its episode.")
    ] = None,
    as_json: Json = False,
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
        from ..commands.inspection import inspect_data

    facts = inspect_data(data, env, max_episode_steps, terminals_end_episodes, *reading)
    if as_json:
        print(json.dumps(facts))
        return
    warnings = facts.pop("warnings")
    for name, value in [*facts.items(), *(("warning", warning) for warning in warnings)]:
        print(
            f"{name + ':':19}{value:.6g}" if isinstance(value, float) else f"{name + ':':19}{value}"
        )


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
        from ..commands.collection import collect_data

    as_minari = not out.suffix if layout is None else layout is Layout.MINARI
    data = collect_data(task, out, as_minari, size, behavior, policy, seed)
    print(f"Wrote {len(data):,} transitions in {data.episodes:,} episodes to {out}")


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
    workers: Workers = None,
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
        from ..compare.command import Request, compare_log
        from ..execution.conditions import keep_freed_memory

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
        command=command_line(),
    )
    raise typer.Exit(compare_log(request))
