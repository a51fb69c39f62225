"""A log as people keep it: a table with a row for each decision, and columns of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete

from ..data.dataset import Dataset
from ..errors import InputError, naming
from ..types import Array
from .encoding import TableEncoding
from .table_reader import Dialect, TextTable

_USUAL = {
    "episode": ("episode", "episode_id", "episode_ids"),
    "step": ("step", "timestep"),
    "reward": ("reward", "rewards"),
    "terminal": ("terminal", "terminals", "terminated", "done"),
    "timeout": ("timeout", "timeouts", "truncated"),
}
_MOST_ACTIONS, _MOST_STATES, _MOST_CATEGORIES = 100, 5000, 500


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which column is what. One that is left out goes by its usual name."""

    episode: str | None = None
    step: str | None = None
    reward: str | None = None
    terminal: str | None = None
    timeout: str | None = None
    action: Sequence[str] = ()
    #: Left out, every column that has no other role.
    features: Sequence[str] = ()
    categorical: Sequence[str] = ()
    action_kind: Literal["discrete", "continuous"] | None = None
    #: With no terminal column: whether episodes were cut short, and didn't end.
    cut_short: bool = False


def read_table_log(
    path: Path, roles: Roles, dialect: Dialect, **declared: Any
) -> tuple[Dataset, TableEncoding]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    with naming(str(path)):
        return _TableLog(TextTable(path, dialect), roles).read(declared)


class _TableLog:
    def __init__(self, sheet: TextTable, roles: Roles) -> None:
        self.sheet, self.roles, self.warnings = sheet, roles, list[str]()
        found = {r: sheet.named(f"--{r}", getattr(roles, r), usual) for r, usual in _USUAL.items()}
        self.column = {role: name for role, name in found.items() if name}
        self.actions = self._all_named("--action", roles.action) or [
            name for name in [sheet.named("--action", None, ("action", "actions"))] if name
        ]
        for role, present in (("reward", "reward" in self.column), ("action", self.actions)):
            if not present:
                raise sheet.lacking(f"column {role!r}: name it with --{role}")
        if not {"episode", "terminal", "timeout"} & set(self.column):
            raise sheet.lacking("column that marks episodes: give --episode or --terminal")
        if sheet.table.empty:
            raise InputError("it has a header, but no rows")
        taken = {*self.column.values(), *self.actions, *(f"next_{name}" for name in sheet.table)}
        self.features = self._all_named("--features", roles.features) or [
            str(name) for name in sheet.table if name not in taken
        ]
        if not self.features:
            raise InputError("no column is left to describe the state. Name some with --features")
        self.categorical = self._all_named("--categorical", roles.categorical)

    def read(self, declared: dict[str, Any]) -> tuple[Dataset, TableEncoding]:
        episodes, sheet = self._sort_into_episodes(), self.sheet
        actions, labels = self._actions()
        kinds = {name: self._is_categorical(name) for name in self.features}
        seen = {"observations": self._values(kinds, "")}
        if all(f"next_{name}" in sheet.table for name in kinds):
            seen["next_observations"] = self._values(kinds, "next_")
        encoding = _encoding(pd.concat(seen.values()), kinds, labels)
        last = np.append(episodes[1:] != episodes[:-1], True)
        if "terminal" in self.column:
            terminals = sheet.flags(self.column["terminal"])
        elif "timeout" in self.column:
            terminals = last & ~sheet.flags(self.column["timeout"])
        else:
            terminals = last & (not self.roles.cut_short)
            if not self.roles.cut_short:
                self.warnings.append(
                    "with no terminal column, each episode is taken to end at its last row. "
                    "If they were cut short, give --cut-short"
                )
        columns: dict[str, Any] = {name: encoding.observations(rows) for name, rows in seen.items()}
        data = Dataset.from_arrays(
            **columns,
            actions=actions,
            rewards=sheet.numbers(self.column["reward"]),
            terminals=terminals,
            episode_ids=episodes,
            observation_space=Box(-np.inf, np.inf, columns["observations"].shape[1:])
            if encoding.states is None
            else Discrete(len(encoding.states)),
            action_space=Discrete(len(labels)) if labels else Box(actions.min(0), actions.max(0)),
            **declared,
        )
        return replace(data, warnings=(*data.warnings, *self.warnings)), encoding

    def _all_named(self, option: str, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(str(self.sheet.named(option, name)) for name in names))

    def _sort_into_episodes(self) -> Array:
        """Sorts the table by episode and step, and gives each row's episode."""
        sheet = self.sheet
        if "episode" not in self.column:
            marks = [
                sheet.flags(self.column[r]) for r in ("terminal", "timeout") if r in self.column
            ]
            return np.append(0, np.any(marks, axis=0)[:-1].cumsum())
        names = sheet.text(self.column["episode"])
        episodes = pd.Index(_in_order(names)).get_indexer(pd.Index(names))
        steps = self._steps() if "step" in self.column else np.arange(len(names))
        order = np.lexsort((steps, episodes))
        sheet.table, episodes = sheet.table.iloc[order], episodes[order]
        within, gaps = np.diff(episodes) == 0, np.diff(steps[order])
        if "step" in self.column:
            repeated = pd.Series(np.append(False, within & (gaps == 0)), sheet.table.index)
            sheet.refuse(repeated, self.column["step"], "comes twice in its episode")
        if within.any() and np.median(gaps[within]) == 1 and (skips := (gaps[within] > 1).sum()):
            what = "steps are skipped" if "step" in self.column else "episodes are interleaved"
            self.warnings.append(f"{what} at {skips} places. Rows are joined in the order found")
        return np.asarray(episodes)

    def _steps(self) -> Array:
        name = self.column["step"]
        if self.sheet.looks_numeric(name):
            return self.sheet.numbers(name)
        times = pd.to_datetime(self.sheet.text(name), format="ISO8601", errors="coerce", utc=True)
        self.sheet.refuse(times.isna(), name, "is not a number, or a time such as 2026-01-31 09:30")
        return times.astype("int64").to_numpy()

    def _actions(self) -> tuple[Array, list[str] | None]:
        sheet, kind, name = self.sheet, self.roles.action_kind, self.actions[0]
        if kind == "discrete" and len(self.actions) > 1:
            raise InputError("discrete actions take one --action column")
        if kind is None and len(self.actions) == 1 and name not in self.categorical:
            kind = self._guessed_action_kind(name)
        if kind == "continuous" or len(self.actions) > 1:
            return np.column_stack([*map(sheet.numbers, self.actions)]).astype(np.float32), None
        labels = _in_order(taken := sheet.labels(name))
        return pd.Index(labels).get_indexer(pd.Index(taken)), labels

    def _guessed_action_kind(self, name: str) -> Literal["discrete", "continuous"]:
        text, hint = self.sheet.text(name), "Give --action-kind discrete or continuous"
        if self.sheet.looks_numeric(name):
            if (self.sheet.numbers(name, f", as others are. {hint}") % 1).any():
                return "continuous"
            if not text.str.fullmatch(r"[-+]?\d+").all():
                raise InputError(f"{name} holds whole numbers written as decimals. {hint}")
        if text.nunique() > _MOST_ACTIONS:
            raise InputError(f"{name} holds {text.nunique():,} different values. {hint}")
        return "discrete"

    def _is_categorical(self, name: str) -> bool:
        """Text is, and so is a lone column of whole numbers, which numbers the states."""
        if name in self.categorical or not self.sheet.looks_numeric(name):
            return True
        if len(self.features) > 1:
            return False
        numbers = self._feature_numbers(name)
        return not (numbers % 1).any() and len(np.unique(numbers)) <= _MOST_STATES

    def _feature_numbers(self, name: str) -> Array:
        return self.sheet.numbers(name, ", as others are. If they are labels, give --categorical")

    def _values(self, kinds: dict[str, bool], prefix: str) -> pd.DataFrame:
        read = {True: self.sheet.labels, False: self._feature_numbers}
        return pd.DataFrame({n: np.asarray(read[kind](prefix + n)) for n, kind in kinds.items()})


def _in_order(labels: "pd.Series[str]") -> list[str]:
    """Shorter ones first, so that 2 comes before 10."""
    return sorted(labels.unique(), key=lambda label: (len(label), label))


def _encoding(
    rows: pd.DataFrame, kinds: dict[str, bool], actions: list[str] | None
) -> TableEncoding:
    features = {name: _in_order(rows[name]) if kind else None for name, kind in kinds.items()}
    if all(kinds.values()) and len(states := rows.drop_duplicates()) <= _MOST_STATES:
        ordered = sorted(states.to_numpy().tolist(), key=lambda row: [(len(x), x) for x in row])
        return TableEncoding(features=features, states=ordered, actions=actions)
    for name, categories in features.items():
        if categories and len(categories) > _MOST_CATEGORIES:
            raise InputError(
                f"{name} has {len(categories):,} categories, but the limit is {_MOST_CATEGORIES}. "
                "If it is an identifier, leave it out of --features"
            )
    return TableEncoding(features=features, states=None, actions=actions)
