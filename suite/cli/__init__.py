"""The `pessibench` command. Each command imports what it needs, so that `--help` is quick."""

import sys

import typer

from .experiments import list_names, merge, report, run
from .logs import collect, compare, inspect
from .methods import check, leaderboard, submit, verify

app = typer.Typer(
    help="Which kind of pessimism works in offline RL, and under how much data coverage?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_names)
for command in (run, report, merge, check, submit, verify, leaderboard, inspect, compare, collect):
    app.command()(command)


def main() -> None:
    try:
        app()
    except (ValueError, OSError) as error:
        from ...envs.errors import InputError

        if not isinstance(error, InputError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, ChildProcessError) else 2)
