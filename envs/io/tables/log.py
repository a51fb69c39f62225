"""A log as people keep it: a table with a row for each decision, and columns of their own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete

from ...data import episodes as ends
from ...data.dataset import Dataset
from ...errors import InputError, naming
from ...types import Array
from ..layouts import DONE
from .encoding import TableEncoding, allowed_actions, mask_labels
from .order import in_order, sort_into_episodes
from .reader import Dialect, TextTable
from .roles import Columns, Roles, refuse_false_labels, why_not_state

MOST_ACTIONS, _MOST_STATES, _MOST_CATEGORIES = 100, 5000, 500


class TableLog(NamedTuple):
    data: Dataset
    encoding: TableEncoding
    #: For each candidate's column: the table's observations, and the action that it gives at each.
    rules: Mapping[str, tuple[Array, Array]]


def read_table_log(
    path: Path, roles: Roles, dialect: Dialect, **declared: Any
) -> tuple[Dataset, TableEncoding]:
    return read_table(path, roles, dialect, **declared)[:2]


def read_table(path: Path, roles: Roles, dialect: Dialect, **declared: Any) -> TableLog:
    """`declared` is for `Dataset.from_arrays`. A step limit cuts up runs that never end."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    given = {name: value for name, value in declared.items() if value is not None}
    with naming(str(path)):
        if {"observation_space", "action_space"} & given.keys():
            raise InputError("a table's spaces come from its columns, and can't be declared")
        return _Reading(TextTable(path, dialect), roles).read(given)


class _Reading:
    def __init__(self, sheet: TextTable, roles: Roles) -> None:
        self.sheet, self.roles, self.columns = sheet, roles, Columns(sheet, roles)
        self.episodes, self.warnings = sort_into_episodes(sheet, self.columns.of)
        self.features = [name for name in self.columns.features if self._is_state(name)]
        if not self.features:
            raise InputError("no column is left to describe the state. Name some with --features")

    def read(self, declared: dict[str, Any]) -> TableLog:
        sheet, column = self.sheet, self.columns.of
        actions, parts = self._actions()
        kinds = {name: self._is_categorical(name) for name in self.features}
        seen = {"observations": self._values(kinds, "")}
        if all(
            f"next_{n}" in sheet.table for n in [*kinds, *filter(None, [column.get("allowed")])]
        ):
            seen["next_observations"] = self._values(kinds, "next_")
        encoding = self._encoding(pd.concat(seen.values()), kinds, parts)
        if (masks := encoding.masks(seen["observations"])) is not None:
            barred = pd.Series(~masks[np.arange(len(masks)), actions], sheet.table.index)
            sheet.refuse(barred, column["allowed"], "doesn't allow the action that was logged")
        arrays: dict[str, Any] = {name: encoding.observations(rows) for name, rows in seen.items()}
        if "propensity" in column:
            arrays["propensities"] = chances = sheet.numbers(column["propensity"])
            impossible = pd.Series((chances <= 0) | (chances > 1), sheet.table.index)
            sheet.refuse(impossible, column["propensity"], "is not above 0 and at most 1")
        terminals = self._terminals()
        data = Dataset.from_arrays(
            **arrays,
            actions=actions,
            rewards=sheet.numbers(column["reward"]),
            terminals=terminals,
            episode_ids=self._cut_up(terminals, declared.pop("max_episode_steps", None)),
            observation_space=Box(-np.inf, np.inf, arrays["observations"].shape[1:])
            if encoding.states is None
            else Discrete(len(encoding.states)),
            action_space=Discrete(len(parts)) if parts else Box(actions.min(0), actions.max(0)),
            **declared,
        )
        rules = {
            name: (arrays["observations"], self._rule(name, encoding, masks))
            for name in self.columns.candidates
        }
        return TableLog(replace(data, warnings=(*data.warnings, *self.warnings)), encoding, rules)

    def _is_state(self, name: str) -> bool:
        is_doubted = name in self.columns.assumed and len(self.columns.features) > 1
        if is_doubted and (reason := why_not_state(self.sheet, name, self.episodes)):
            self.warnings.append(
                f"column {name} was left out, since it {reason}. To keep it, give --features"
            )
            return False
        return True

    def _terminals(self) -> Array:
        sheet, column = self.sheet, self.columns.of
        last = np.append(np.diff(self.episodes) != 0, True)
        cut_short = sheet.flags(column["timeout"]) if "timeout" in column else np.zeros_like(last)
        if "terminal" in column:
            return sheet.flags(column["terminal"]) & ~(cut_short & (column["terminal"] in DONE))
        if "timeout" not in column and not self.roles.cut_short:
            self.warnings.append(
                "with no terminal column, each episode is taken to end at its last row. "
                "If they were cut short, give --cut-short"
            )
        return np.asarray(last & ~cut_short & ("timeout" in column or not self.roles.cut_short))

    def _cut_up(self, terminals: Array, limit: int | None) -> Array:
        steps = ends.steps(self.episodes)
        if limit is None or terminals.any() or steps.max() < limit:
            return self.episodes
        self.warnings.append(
            f"no episode ends, so runs are cut into episodes of {limit} steps, whose first rows "
            "count as start states"
        )
        return np.asarray(np.cumsum(steps % limit == 0) - 1)

    def _actions(self) -> tuple[Array, list[list[str]] | None]:
        """Each row's action and, if those are discrete, each one's label in each column."""
        sheet, names = self.sheet, self.columns.actions
        if (self.roles.action_kind or self._guessed_action_kind()) == "continuous":
            return np.column_stack([*map(sheet.numbers, names)]).astype(np.float32), None
        taken = pd.MultiIndex.from_arrays([*map(sheet.labels, names)])
        if len(known := _sorted_rows(taken.unique().to_frame())) > MOST_ACTIONS:
            raise InputError(f"it has {len(known):,} actions, but the limit is {MOST_ACTIONS}")
        return pd.MultiIndex.from_tuples(list(map(tuple, known))).get_indexer(taken), known

    def _guessed_action_kind(self) -> Literal["discrete", "continuous"]:
        sheet, names = self.sheet, self.columns.actions
        hint, subject = "Give --action-kind discrete or continuous", ", ".join(names)
        numeric = [n for n in names if n not in self.columns.categorical and sheet.looks_numeric(n)]
        if any((sheet.numbers(n, f", as others are. {hint}") % 1).any() for n in numeric):
            return "continuous"
        distinct = len(sheet.table[names].drop_duplicates())
        if len(numeric) > 1 and distinct > MOST_ACTIONS:
            return "continuous"
        if not all(sheet.text(name).str.fullmatch(r"[-+]?\d+").all() for name in numeric):
            raise InputError(f"{subject} holds whole numbers written as decimals. {hint}")
        if distinct > MOST_ACTIONS and numeric:
            raise InputError(f"{subject} holds {distinct:,} different values. {hint}")
        return "discrete"

    def _rule(self, name: str, encoding: TableEncoding, masks: Array | None) -> Array:
        sheet = self.sheet
        if len(self.columns.actions) > 1:
            raise InputError("--candidate needs an action that is one column")
        if encoding.actions is None:
            return sheet.numbers(name)[:, None].astype(np.float32)
        chosen = pd.Index(encoding.actions).get_indexer(pd.Index(sheet.labels(name)))
        sheet.refuse(pd.Series(chosen < 0, sheet.table.index), name, "is no action of the log's")
        if masks is not None:
            barred = pd.Series(~masks[np.arange(len(masks)), chosen], sheet.table.index)
            sheet.refuse(barred, name, "is not allowed in that row")
        return chosen

    def _is_categorical(self, name: str) -> bool:
        """Text is, and so is a lone column of whole numbers, which numbers the states."""
        if name in self.columns.categorical:
            return True
        if not self.sheet.looks_numeric(name):
            refuse_false_labels(name, self.sheet.table[name])
            return True
        if len(self.features) > 1:
            return False
        numbers = self._feature_numbers(name)
        numbers = numbers[~np.isnan(numbers)]
        return not (numbers % 1).any() and len(np.unique(numbers)) <= _MOST_STATES

    def _feature_numbers(self, name: str) -> Array:
        hint = ", as others are. If they are labels, give --categorical"
        return self.sheet.numbers(name, hint, may_lack=True)

    def _values(self, kinds: dict[str, bool], prefix: str) -> pd.DataFrame:
        values: dict[str, Any] = {
            name: self.sheet.labels(prefix + name, may_lack=True).array
            if is_label
            else self._feature_numbers(prefix + name)
            for name, is_label in kinds.items()
        }
        if allowed := self.columns.of.get("allowed"):
            values[allowed] = self.sheet.text(prefix + allowed).array
        return pd.DataFrame(values)

    def _encoding(
        self, rows: pd.DataFrame, kinds: dict[str, bool], parts: list[list[str]] | None
    ) -> TableEncoding:
        labels = [", ".join(own) for own in parts] if parts else None
        keys, allowed = rows[list(kinds)], self.columns.of.get("allowed")
        if allowed and not labels:
            raise InputError("--allowed needs discrete actions")
        if allowed and labels:
            keys = keys.copy()
            keys[""] = mask_labels(allowed_actions(allowed, rows[allowed], labels)).array
        lacking = {n: (rows[n] == "" if kinds[n] else rows[n].isna()).sum() for n in kinds}
        if counts := ", ".join(f"{name} {cells:,}" for name, cells in lacking.items() if cells):
            self.warnings.append(
                f"some cells are missing ({counts}). A missing number becomes its column's median, "
                "with a flag that says so, and a missing label is a category of its own"
            )
        features = {name: in_order(rows[name]) if kind else None for name, kind in kinds.items()}
        is_finite = all(kinds.values()) and len(states := keys.drop_duplicates()) <= _MOST_STATES
        for name, categories in features.items():
            if not is_finite and categories and len(categories) > _MOST_CATEGORIES:
                raise InputError(
                    f"{name} has {len(categories):,} categories, but the limit is "
                    f"{_MOST_CATEGORIES}. If it is an identifier, leave it out with --ignore"
                )
        return TableEncoding(
            features=features,
            states=_sorted_rows(states) if is_finite else None,
            actions=labels,
            action_parts=parts if len(self.columns.actions) > 1 else None,
            fills={n: rows[n].median() for n in kinds if lacking[n] and not kinds[n]},
            allowed=allowed,
            plain_spaces=True,
        )


def _sorted_rows(labels: pd.DataFrame) -> list[list[str]]:
    return sorted(labels.to_numpy().tolist(), key=lambda row: [(len(x), x) for x in row])
