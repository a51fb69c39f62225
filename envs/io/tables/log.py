"""A log as people keep it: a table with a row for each decision, and columns of their own."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete

from ...data import episodes as ends
from ...data import repairs
from ...data.dataset import Dataset
from ...errors import InputError, naming
from ...types import Array
from ..layouts import DONE
from .candidates import rule_choices
from .encoding import TableEncoding, as_labels
from .files import Dialect
from .order import sort_into_episodes
from .reader import TextTable
from .roles import Columns, Roles, why_not_state
from .rows import drop_padding, refuse_repeated_rows
from .states import feature_kinds, feature_values, sorted_rows, state_encoding

MOST_ACTIONS = 100


class TableLog(NamedTuple):
    data: Dataset
    encoding: TableEncoding
    #: For each rule of the user's: the table's observations and, at each, the rule's probabilities
    #: or its continuous action.
    rules: Mapping[str, tuple[Array, Array]]
    #: The step's column and its values, if it is no feature, and counts alike in every episode.
    clock: tuple[str, Array] | None
    #: Whether a column put the episodes in the order of time.
    is_dated: bool
    #: The column that orders the rows, if it is no feature.
    order_column: str | None


def read_table_log(
    path: Path, roles: Roles, dialect: Dialect, **declared: Any
) -> tuple[Dataset, TableEncoding]:
    return read_table(path, roles, dialect, **declared)[:2]


def read_table(path: Path, roles: Roles, dialect: Dialect, **declared: Any) -> TableLog:
    """`declared` is for `Dataset.from_arrays`. A step limit cuts up runs that never end."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    given = {name: value for name, value in declared.items() if value is not None}
    roles = replace(roles, action_kind=given.pop("action_kind", roles.action_kind))
    with naming(str(path)):
        if {"observation_space", "action_space"} & given.keys():
            raise InputError("a table's spaces come from its columns, and can't be declared")
        return _Reading(TextTable(path, dialect, roles.headers), roles).read(given)


class _Reading:
    def __init__(self, sheet: TextTable, roles: Roles) -> None:
        self.sheet, self.roles, self.columns = sheet, roles, Columns(sheet, roles)
        columns = self.columns
        unsettled = [
            n for n in sheet.table.columns if n in columns.assumed or n not in columns.features
        ]
        unsettled = [n for n in unsettled if n not in (*columns.of.values(), *columns.actions)]
        episodes, date, self.warnings = sort_into_episodes(sheet, columns.of, unsettled)
        features = [n for n in columns.features if n != date or n not in columns.assumed]
        times = date or columns.of.get("step")
        self.is_dated = "episode" not in columns.of and bool(
            times and sheet.table[times].nunique() > 1
        )
        self.episodes = drop_padding(sheet, columns, features, episodes, self.warnings)
        refuse_repeated_rows(sheet, columns, self.episodes)
        self.features = [name for name in features if self._is_state(name)]
        self.order_column = None if times in self.features else times

    def read(self, declared: dict[str, Any]) -> TableLog:
        sheet, column = self.sheet, self.columns.of
        actions, parts = self._actions()
        terminals = self._terminals()
        kinds = feature_kinds(sheet, self.features, self.columns.categorical)
        seen = self._states(kinds, terminals)
        encoding = state_encoding(
            pd.concat(seen.values()), kinds, column.get("allowed"), parts, self.warnings
        )
        if parts and len(self.columns.actions) == 1:
            first_rows = np.unique(actions, return_index=True)[1]
            encoding.written = sheet.table[self.columns.actions[0]].iloc[first_rows].tolist()
        if (masks := encoding.masks(seen["observations"])) is not None:
            barred = pd.Series(~masks[np.arange(len(masks)), actions], sheet.table.index)
            sheet.refuse(barred, column["allowed"], "doesn't allow the action that was logged")
        arrays: dict[str, Any] = {
            name: encoding.observations(seen.pop(name)) for name in list(seen)
        }
        arrays |= {"propensities": self._propensities(actions, encoding.actions)} | declared
        rules = {
            name: (
                arrays["observations"],
                self._rule(name, encoding, (arrays["observations"], actions), masks),
            )
            for name in self.columns.candidates
        }
        episodes = self._cut_up(terminals, arrays.pop("max_episode_steps", None))
        rewards, clock = sheet.outcomes(column["reward"]), self._clock()
        del sheet.table  # which is larger than the dataset
        data = Dataset.from_arrays(
            **arrays,
            actions=actions,
            rewards=rewards,
            terminals=terminals,
            episode_ids=episodes,
            observation_space=Box(-np.inf, np.inf, arrays["observations"].shape[1:])
            if encoding.states is None
            else Discrete(len(encoding.states)),
            action_space=Discrete(len(parts)) if parts else Box(actions.min(0), actions.max(0)),
        )
        warnings = (*data.warnings, *self.warnings)
        data = replace(data, warnings=warnings, action_mask=encoding.action_mask)
        return TableLog(data, encoding, rules, clock, self.is_dated, self.order_column)

    def _states(self, kinds: dict[str, bool], terminals: Array) -> dict[str, pd.DataFrame]:
        """The features of each row and, if the table has them filled in, of its next state."""
        sheet, allowed = self.sheet, self.columns.of.get("allowed")
        here = feature_values(sheet, kinds, allowed, "")
        if here.columns.empty or any(f"next_{name}" not in sheet.table for name in here):
            return {"observations": here}
        onward = feature_values(sheet, kinds, allowed, "next_")
        codes = np.column_stack([pd.factorize(pd.concat([here[n], onward[n]]))[0] for n in here])
        goes_on = np.append(np.diff(self.episodes) == 0, False) & ~terminals
        if fault := repairs.unfilled_next_states(codes[: len(here)], codes[len(here) :], goes_on):
            self.warnings.append(fault)
            return {"observations": here}
        return {"observations": here, "next_observations": onward}

    def _propensities(self, actions: Array, labels: list[str] | None) -> Array | None:
        sheet, name = self.sheet, self.columns.of.get("propensity")
        if self.columns.stated and labels:
            return np.asarray(stated_propensities(self.columns.stated, labels)[actions])
        if self.columns.stated:
            raise InputError("--propensity gives probabilities, so the actions must be discrete")
        if name is None:
            return None
        chances = sheet.numbers(name)
        impossible = pd.Series((chances <= 0) | (chances > 1), sheet.table.index)
        sheet.refuse(impossible, name, "is not above 0 and at most 1")
        return chances

    def _clock(self) -> tuple[str, Array] | None:
        name, places = self.columns.of.get("step"), ends.steps(self.episodes)
        if name is None or name in self.features or not self.sheet.looks_numeric(name):
            return None
        ticks = np.zeros(places.max() + 1)
        ticks[places] = values = self.sheet.numbers(name)
        return (name, ticks) if np.array_equal(ticks[places], values) else None

    def _is_state(self, name: str) -> bool:
        # A lone column numbers the states, unless each of them would be seen once.
        is_alone = len(self.columns.features) == 1 and "episode" in self.columns.of
        is_doubted = name in self.columns.assumed and not is_alone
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
        if "timeout" not in column and not self.roles.cut_short and not last.all():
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
        if len(known := sorted_rows(taken.unique().to_frame())) > MOST_ACTIONS:
            raise InputError(f"it has {len(known):,} actions, but the limit is {MOST_ACTIONS}")
        return pd.MultiIndex.from_tuples(list(map(tuple, known))).get_indexer(taken), known

    def _guessed_action_kind(self) -> Literal["discrete", "continuous"]:
        sheet, names = self.sheet, self.columns.actions
        hint, subject = "Give --action-kind discrete or continuous", ", ".join(names)
        numeric = [n for n in names if n not in self.columns.categorical and sheet.looks_numeric(n)]
        if len(names) == 1 and sheet.table[names[0]].str.fullmatch(r"0\d+").any():
            return "discrete"  # no quantity is written with a leading zero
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

    def _rule(
        self, name: str, encoding: TableEncoding, logged: tuple[Array, Array], masks: Array | None
    ) -> Array:
        sheet, own = self.sheet, self.columns.candidates[name]
        if len(self.columns.actions) > 1:
            raise InputError("--candidate needs an action that is one column")
        if encoding.actions is None:
            return sheet.numbers(own[0])[:, None].astype(np.float32)
        probs = rule_choices(sheet, name, own, encoding.actions, logged)
        if masks is not None and (barred := (probs * ~masks).any(axis=1)).any():
            row = sheet.table.index[barred.argmax()]
            raise InputError(f"row {row}: {name} takes an action that is not allowed in that row")
        return probs


def stated_propensities(text: str, labels: list[str]) -> Array:
    """Each action's probability, from one for them all, or from a list such as `a=0.9,b=1/10`."""
    pairs = [part.rpartition("=")[::2] for part in text.split(",")]
    try:
        chances = [float(Fraction(chance)) for _, chance in pairs]
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(f"--propensity {text} is no column, and no probability") from error
    if not all(0 < chance <= 1 for chance in chances):
        raise InputError(f"--propensity {text}: a probability is above 0, and at most 1")
    if "=" not in text:
        return np.full(len(labels), chances[0])
    given = dict(zip(as_labels(pd.Series([label for label, _ in pairs])), chances, strict=True))
    if missing := [label for label in labels if label not in given]:
        raise InputError(f"--propensity {text} leaves out the action {missing[0]!r}")
    return np.array([given[label] for label in labels])
