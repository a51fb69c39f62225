"""Runs from another results folder, to be ranked with new ones on the cells that both have."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...envs.errors import InputError
from ..config.experiment import Experiment
from ..execution.cell_groups import Warn
from ..execution.records import Record
from ..storage.benchmark import one_benchmark
from ..storage.results import LEVEL, read_manifest, read_runs

_CELL = ["task", *LEVEL, "seed"]


def earlier_runs(experiment: Experiment, out: Path | None = None) -> pd.DataFrame | None:
    if (folder := experiment.beside) is None:
        return None
    if out and folder.resolve() == out.resolve():
        raise InputError(f"beside and --out are both {out}, whose runs would be overwritten")
    theirs = read_manifest(folder).get("experiment", {})
    one_benchmark({folder: theirs, experiment.name: {"benchmark": experiment.benchmark}})
    runs = read_runs(folder, whole=True)
    runs = runs[runs["task"].isin([task.label for task in experiment.tasks])]
    if runs.empty:
        raise InputError(f"beside: {folder} has none of this experiment's tasks")
    if taken := {agent.label for agent in experiment.agents} & set(runs["agent"]):
        raise InputError(f"beside: {folder} has an agent {min(taken)!r}. Give yours another label")
    return runs.drop(columns="policy", errors="ignore")  # those files are in the other folder


def on_same_cells(earlier: pd.DataFrame, records: Sequence[Record], warn: Warn) -> pd.DataFrame:
    cells = pd.DataFrame(records)[[*_CELL, "data_hash"]].drop_duplicates()
    shared = earlier.merge(cells, on=_CELL, suffixes=("", "_now"))
    if lacking := len(cells) - len(shared.drop_duplicates(_CELL)):
        warn(f"beside: the earlier runs lack {lacking} of these {len(cells)} cells")
    if len(changed := shared[shared["data_hash"] != shared.pop("data_hash_now")]):
        tasks = ", ".join(changed["task"].unique())
        warn(
            f"beside: the earlier runs had other data on {tasks}. Run those agents again to be sure"
        )
    return shared
