"""A rule of the user's, from the columns that say what it would do in each row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...errors import InputError
from ...types import Array
from .encoding import as_labels, header
from .reader import TextTable

_ROUNDING = 0.02
_FORMS = (
    "Give a column of actions, or one of probabilities for each action, "
    "with names that end in its label"
)


def candidate_columns(
    sheet: TextTable, given: Sequence[str], actions: list[str]
) -> dict[str, list[str]]:
    """Each rule's columns. `new` also stands for `new_wait` and `new_call`, as those two do."""
    labels = (
        {header(x) for x in as_labels(sheet.table[actions[0]].drop_duplicates())}
        if given
        else set()
    )
    stems = {
        name: name[: -len(label) - 1]
        for name in sheet.table.columns
        for label in sorted(labels, key=len)
        if name[-len(label) - 1 :] in (f"_{label}", f" {label}", f".{label}")
        and sheet.looks_numeric(name)
    }
    rules: dict[str, list[str]] = {}
    for name in map(header, given):
        if name not in sheet.table and name in stems.values():
            rules[name] = [own for own, stem in stems.items() if stem == name]
        else:
            column = str(sheet.named("--candidate", name))
            rules.setdefault(stems.get(column, column), []).append(column)
    return rules


def rule_choices(
    sheet: TextTable, rule: str, names: list[str], labels: list[str], logged: tuple[Array, Array]
) -> Array:
    """The rule's probabilities (N, actions). `logged` holds each row's state and action."""
    if names != [rule]:
        probs = _by_label(sheet, rule, names, labels)
    elif (parts := sheet.split_vectors(names)) != names:
        if labels != list(map(str, range(len(parts)))):
            raise InputError(f"{rule} holds lists, whose order is unknown. {_FORMS}")
        probs, names = np.column_stack([*map(sheet.numbers, parts)]), parts
    else:
        chosen = pd.Index(labels).get_indexer(pd.Index(sheet.labels(rule)))
        is_chance = sheet.all_match(rule, r"[01]?([.,]\d*)?([eE]-\d+)?") and (chosen < 0).any()
        if is_chance and not sheet.all_match(rule, r"[01]([.,]0*)?"):
            return _of_logged_actions(rule, sheet.numbers(rule), *logged, len(labels))
        sheet.refuse(pd.Series(chosen < 0, sheet.table.index), rule, "is no action of the log's")
        return np.asarray(np.eye(len(labels), dtype=np.float32)[chosen])
    wrong = (probs < 0).any(axis=1) | (np.abs(probs.sum(axis=1) - 1) > _ROUNDING)
    reason = f"is among probabilities that don't sum to 1 over the logged actions, {labels}"
    sheet.refuse(pd.Series(wrong, sheet.table.index), names[0], reason)
    return np.asarray(probs / probs.sum(axis=1, keepdims=True))


def _by_label(sheet: TextTable, rule: str, names: list[str], labels: list[str]) -> Array:
    """One action's column may be left out, and it then gets the rest."""
    given = {name[len(rule) + 1 :]: sheet.numbers(name) for name in names}
    rest = 1 - sum(given.values()) if len(given) == len(labels) - 1 else np.zeros(len(sheet.table))
    return np.column_stack([given.get(header(label), np.round(rest, 9)) for label in labels])


def _of_logged_actions(rule: str, chances: Array, states: Array, taken: Array, width: int) -> Array:
    """The logged actions' chances give the whole rule, where each state shows every action."""
    if states.ndim == 1:
        table = np.zeros((states.max() + 1, width))
        table[states, taken] = chances
        probs = table[states]
        is_whole = np.allclose(probs.sum(axis=1), 1, atol=_ROUNDING)
        if is_whole and np.allclose(table[states, taken], chances):
            return np.asarray(probs / probs.sum(axis=1, keepdims=True))
    raise InputError(f"{rule} holds probabilities, but doesn't show whose they are. {_FORMS}")
