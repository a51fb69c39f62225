"""The files of a results folder: runs.csv, timings.csv and manifest.json."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..envs.errors import InputError
from ..envs.files import write_atomically

FORMAT_VERSION = 1
STATUSES = ("ok", "diverged", "failed", "skipped")
RUN_KEY = ["task", "size", "behavior", "agent", "seed"]
_RUN_COLUMNS = [
    *("task", "size", "behavior", "transitions", "gamma"),
    *("agent", "method", "function_class", "params", "seed", "status", "message", "scored"),
    *("return", "score", "behavior_return", "behavior_score", "true_value", "value_estimate"),
    "data_hash",
]
_REPORTED_TEXT = ["task", "behavior", "agent", "function_class", "status"]
_REPORTED_NUMBERS = ["size", "seed", "return", "score", "behavior_return", "behavior_score"]


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_atomically(path, table.to_csv(index=False, float_format="%.8g", lineterminator="\n"))


def write_results(
    folder: Path, records: Sequence[Mapping[str, Any]], manifest: Mapping[str, Any]
) -> None:
    """Times go to a file of their own, so that the same command writes the same runs.csv."""
    table = pd.DataFrame(records).sort_values(RUN_KEY)
    write_table(folder / "runs.csv", table[_RUN_COLUMNS])
    write_table(
        folder / "timings.csv", table[[*RUN_KEY, "train_seconds", "evaluate_seconds"]].round(3)
    )
    text = json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1)
    write_atomically(folder / "manifest.json", text + "\n")


def read_runs(folder: Path) -> pd.DataFrame:
    """The columns of runs.csv that reports use, checked."""
    _check_version(folder / "manifest.json")
    path = folder / "runs.csv"
    if not path.is_file():
        raise InputError(f"{folder} has no runs.csv")
    try:
        # As text, so that an agent called NA or 007 keeps its name.
        runs = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)
    except ValueError as error:
        raise InputError(f"{path} can't be read as UTF-8 CSV: {error}") from error
    runs.columns = runs.columns.str.strip().str.lower()
    needed = _REPORTED_TEXT + _REPORTED_NUMBERS
    if missing := [name for name in needed if name not in runs]:
        raise InputError(
            f"{path} has no column {missing[0]!r}. "
            "Its first line must be the header, with commas between the names"
        )
    if not isinstance(runs.index, pd.RangeIndex):
        raise InputError(f"{path}: its rows have more fields than its header")
    runs = pd.DataFrame({name: runs[name].fillna("").str.strip() for name in needed})
    runs = runs[(runs != "").any(axis=1)]
    if runs.empty:
        raise InputError(f"{path} holds no runs")

    def refuse(bad: "pd.Series[bool]", name: str, reason: str) -> None:
        if bad.any():
            row = bad.index[bad][0]
            raise InputError(f"{path}, line {row + 2}: {name} {runs[name][row]!r} {reason}")

    for name in RUN_KEY:
        refuse(runs[name] == "", name, "is empty")
    refuse(~runs["status"].isin(STATUSES), "status", f"is not one of {', '.join(STATUSES)}")
    refuse((runs["status"] == "ok") & (runs["return"] == ""), "return", "is empty")
    refuse(runs.duplicated(RUN_KEY), "seed", "repeats an earlier run")
    for name in _REPORTED_NUMBERS:
        numbers = pd.to_numeric(runs[name], errors="coerce")
        refuse(~np.isfinite(numbers) & (runs[name] != ""), name, "is not a number")
        runs[name] = numbers
    return runs


def _check_version(path: Path) -> None:
    if not path.exists():
        return
    try:
        newer = json.loads(path.read_bytes())["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} has no readable format_version ({error})") from error
    if newer:
        raise InputError(f"{path} was written by a newer pessibench. Upgrade to read it")
