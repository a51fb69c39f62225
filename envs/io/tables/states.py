"""Which of a table's features are labels, and how they all become a state."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from .encoding import MOST_STATES, TableEncoding, allowed_actions, mask_labels
from .order import in_order
from .reader import TextTable
from .roles import refuse_false_labels

_MOST_CATEGORIES = 500
#: Past this many flags in a vector, the columns with most categories share them out.
_MOST_FLAGS, _FEW_CATEGORIES = 128, 16
#: A combination of several labels that fewer rows share is as good as one of those rows.
FEWEST_ALIKE = 3
_FEWEST_ROWS, _SHARE_ALONE = 100, 0.05
_NOT_A_NUMBER = ", as others are. If they are labels, give --categorical"


def feature_kinds(
    sheet: TextTable, names: list[str], categorical: Collection[str]
) -> dict[str, bool]:
    """Whether each holds labels. Text does, and so does a lone column of whole numbers."""

    def holds_labels(name: str) -> bool:
        if name in categorical:
            return True
        if not sheet.looks_numeric(name):
            refuse_false_labels(name, sheet.table[name])
            return True
        if len(names) > 1:
            return False
        numbers = sheet.numbers(name, _NOT_A_NUMBER, may_lack=True)
        numbers = numbers[~np.isnan(numbers)]
        distinct = np.unique(numbers)
        # Far apart and seldom repeated, as incomes are, they are quantities.
        is_sparse = len(distinct) > max(len(numbers) / 2, _FEW_CATEGORIES)
        is_quantity = is_sparse and np.ptp(distinct) > MOST_STATES
        return not (numbers % 1).any() and len(distinct) <= MOST_STATES and not is_quantity

    return {name: holds_labels(name) for name in names}


def feature_values(
    sheet: TextTable, kinds: dict[str, bool], allowed: str | None, prefix: str
) -> pd.DataFrame:
    values: dict[str, Any] = {
        name: sheet.labels(prefix + name, may_lack=True).array
        if is_label
        else sheet.numbers(prefix + name, _NOT_A_NUMBER, may_lack=True).astype(np.float32)
        for name, is_label in kinds.items()
    }
    if allowed:
        values[allowed] = sheet.text(prefix + allowed).array
    return pd.DataFrame(values, index=range(len(sheet.table)), copy=False)


def state_encoding(
    rows: pd.DataFrame,
    kinds: dict[str, bool],
    allowed: str | None,
    actions: list[list[str]] | None,
    warnings: list[str],
) -> TableEncoding:
    """`actions` has each discrete action's label in each of its columns."""
    labels = [", ".join(own) for own in actions] if actions else None
    keys = rows[list(kinds)]
    if allowed and not labels:
        raise InputError("--allowed needs discrete actions")
    if allowed and labels:
        keys = keys.assign(
            **{"": mask_labels(allowed_actions(allowed, rows[allowed], labels)).array}
        )
    lacking = {n: (rows[n] == "" if kinds[n] else rows[n].isna()).sum() for n in kinds}
    if counts := ", ".join(f"{name} {cells:,}" for name, cells in lacking.items() if cells):
        warnings.append(
            f"some cells are missing ({counts}). A missing number becomes its column's median, "
            "with a flag that says so, and a missing label is a category of its own"
        )
    features = {name: in_order(rows[name]) if kind else None for name, kind in kinds.items()}
    states = _numbered_states(keys, len(kinds)) if all(kinds.values()) else None
    flagged = {} if states else _shares_of_flags({n: len(c) for n, c in features.items() if c})
    for name in flagged:
        commonest = rows[name].value_counts()[features[name] or []]
        features[name] = commonest.sort_values(ascending=False, kind="stable").index.tolist()
    return TableEncoding(
        features=features,
        states=states,
        actions=labels,
        action_parts=actions if actions and len(actions[0]) > 1 else None,
        fills={n: rows[n].median() for n in kinds if lacking[n] and not kinds[n]},
        allowed=allowed,
        flagged=flagged,
        plain_spaces=True,
    )


def _numbered_states(keys: pd.DataFrame, features: int) -> list[list[str]] | None:
    """The logged combinations, unless they are too many, or too many rows are alone in theirs."""
    if keys.columns.empty:
        return [[]]
    counts = keys.value_counts()
    alone = counts[counts < FEWEST_ALIKE].sum() if features > 1 and len(keys) >= _FEWEST_ROWS else 0
    if len(counts) > MOST_STATES or alone > _SHARE_ALONE * len(keys):
        return None
    return sorted_rows(counts.index.to_frame())


def _shares_of_flags(sizes: dict[str, int]) -> dict[str, int]:
    for name, size in sizes.items():
        if size > _MOST_CATEGORIES:
            raise InputError(
                f"{name} has {size:,} categories, but the limit is {_MOST_CATEGORIES}. "
                "If it is an identifier, leave it out with --ignore"
            )
    wide = {name: size for name, size in sizes.items() if size > _FEW_CATEGORIES}
    if sum(wide.values()) <= _MOST_FLAGS:
        return {}
    share = _MOST_FLAGS // len(wide)
    return {name: max(share - size.bit_length(), 0) for name, size in wide.items() if size > share}


def sorted_rows(labels: pd.DataFrame) -> list[list[str]]:
    return sorted(labels.to_numpy().tolist(), key=lambda row: [(len(x), x) for x in row])
