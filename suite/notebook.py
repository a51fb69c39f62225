"""`pessibench run` as a call. It imports late, since the command's `--help` passes through here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd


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
) -> "pd.DataFrame":
    """Run or resume an experiment, write its results to `out`, and return runs.csv.

    Runs that fail raise nothing: see the columns `status` and `message`.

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

    Raises:
        InputError: The experiment or an argument is invalid. The message names the cause.
    """
    from ..envs.errors import InputError, unknown
    from .commands import running
    from .config.experiment_file import experiment_from, load_experiment
    from .storage.results import read_runs

    if device not in (devices := ("cpu", "cuda", "auto")):
        raise InputError(unknown("device", device, devices))
    for name, value in (("seeds", seeds), ("time_limit", time_limit)):
        if value is not None and value <= 0:
            raise InputError(f"{name} must be above 0, not {value}")
    if workers is not None and workers < 0:
        raise InputError(f"workers must be 0 or more, not {workers}")
    whole = (
        experiment_from(experiment, Path("experiment"))
        if isinstance(experiment, Mapping)
        else load_experiment(str(experiment))
    )
    agents, tasks = ([names] if isinstance(names, str) else names for names in (agents, tasks))
    chosen = whole.narrowed(seeds=seeds, agents=agents, tasks=tasks, time_limit=time_limit)
    folder = Path(out or Path("results", chosen.name))
    running.run(chosen, folder, workers, address, device)
    return read_runs(folder, whole=True)
