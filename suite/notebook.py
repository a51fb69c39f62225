"""Experiments from Python. It imports late, since the command's `--help` passes through here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd

    from .commands.rebuilding import Rebuilt


def run(
    experiment: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    seeds: int | None = None,
    agents: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    workers: int | None = 0,
    address: str | None = None,
    device: Literal["cpu", "cuda", "auto"] = "cpu",
    time_limit: float | None = None,
    save_policies: bool = False,
    tensorboard: str | Path | None = None,
) -> "pd.DataFrame":
    """Run or resume an experiment, write its results to `out`, and return runs.csv.

    Runs that fail raise nothing: see the columns `status` and `message`. An experiment with
    only studies returns the first one's rows.

    Args:
        experiment: A built-in experiment's name, a TOML file, or a dict with the same keys.
        out: The results folder, by default `results/NAME`.
        seeds: Another number of seeds.
        agents: Run only these agents.
        tasks: Run only these tasks.
        workers: The number of Ray workers, or None for one a core. 0 runs here, without Ray.
        address: The address of a running Ray cluster to join.
        device: Where gradient-trained agents train.
        time_limit: The seconds after which a run fails.
        save_policies: Whether to keep each policy, in the file that the column `policy` names.
        tensorboard: A folder for live curves and losses.

    Raises:
        InputError: The experiment or an argument is invalid. The message names the cause.
    """
    from ..envs.errors import InputError, unknown
    from .commands import running
    from .config.experiment_file import as_experiment
    from .storage.results import read_runs
    from .storage.study_tables import read_studies

    if device not in (devices := ("cpu", "cuda", "auto")):
        raise InputError(unknown("device", device, devices))
    for name, value in (("seeds", seeds), ("time_limit", time_limit)):
        if value is not None and value <= 0:
            raise InputError(f"{name} must be above 0, not {value}")
    if workers is not None and workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}")
    whole = as_experiment(experiment)
    agents, tasks = ([names] if isinstance(names, str) else names for names in (agents, tasks))
    chosen = whole.narrowed(seeds=seeds, agents=agents, tasks=tasks, time_limit=time_limit)
    folder = Path(out or Path("results", chosen.name))
    board = None if tensorboard is None else Path(tensorboard)
    running.run(
        chosen, folder, workers, address, device, save_policies=save_policies, tensorboard=board
    )
    return read_runs(folder, whole=True) if chosen.runs else read_studies(folder)[chosen.studies[0]]


def rebuild(
    experiment: str | Path | Mapping[str, Any],
    row: "Mapping[str, Any] | pd.Series[Any]",
    *,
    device: str = "cpu",
) -> "Rebuilt":
    """Make one row of runs.csv again, as in `rebuild("core", runs.iloc[7])`.

    Args:
        experiment: What was given to `run`. The row's task is looked up there, by its label.
        row: The row, which gives the level, the seed, the method and its settings.
        device: Where a gradient-trained agent trains.

    Returns:
        The run's `task`, `data`, `agent` and newly trained `policy`. A warning says if the data
        differs from the row's.

    Raises:
        InputError: The experiment lacks the row's task, or the row lacks a column.
    """
    from .commands.rebuilding import rebuilt
    from .config.experiment_file import as_experiment

    return rebuilt(as_experiment(experiment), dict(row), device)
