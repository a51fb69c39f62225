"""Between a table's own columns and labels, and the numbers that agents learn from."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pydantic import BaseModel

from ...data.masks import ActionMask
from ...errors import InputError
from ...types import Array

MOST_STATES = 5000
TRUTHS = {"true": 1.0, "false": 0.0}
#: What stands for a missing number, in lower case. A missing label is empty.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_SPACES, _INVISIBLE = "[ \t\u00a0\u2000-\u200a\u202f\u3000]+", "[\u00ad\u200b\u2060\ufeff]"


def header(name: object) -> str:
    """A column's name, in the form in which names are compared."""
    return " ".join(str(name).split()).lower()


def with_plain_spaces(text: "pd.Series[str]") -> "pd.Series[str]":
    """Spaces of any kind and number become one, and characters that can't be seen go."""
    text = text.str.replace(_INVISIBLE, "", regex=True)
    return text.str.replace(_SPACES, " ", regex=True).str.strip()


def as_labels(values: "pd.Series[Any]", *, plain_spaces: bool = True) -> "pd.Series[str]":
    """The values as text, in which 3, 3.0 and " 3" are one label, and so are TRUE and true."""
    codes, distinct = pd.factorize(values)
    text = pd.Series([*distinct, ""], dtype=object).astype(str)  # the last is for missing values
    text = text.str.normalize("NFC")  # an accent can be saved in two ways
    text = with_plain_spaces(text) if plain_spaces else text.str.strip()
    text = text.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    text = text.mask(text.str.lower().isin(TRUTHS), text.str.lower())
    return text.take(codes).set_axis(values.index)


def as_text(cell: object) -> str:
    """A cell that may hold a list, as in `[1, 2]`. NumPy's own text would round and shorten it."""
    if isinstance(cell, np.ndarray | list | tuple):
        return f"[{', '.join(map(str, np.ravel(cell).tolist()))}]"
    return str(cell)


def vector_parts(name: str, cells: "pd.Series[str]") -> pd.DataFrame:
    """Cells such as `[1, 2]` or `[1 2]`, as the columns `name[0]`, `name[1]`, …."""
    spaced = cells.str.replace(",", " ").str.strip("[]() \t\r\n")
    lists = compute.ascii_split_whitespace(pa.array(spaced, pa.large_string()))
    lengths = compute.list_value_length(lists).to_numpy()
    if (short := lengths < (width := lengths.max())).any():
        raise InputError(
            f"row {cells.index[short.argmax()]}, column {name}: its vector is shorter than the "
            f"others, which have {width} numbers"
        )
    places = np.arange(len(cells) * width).reshape(-1, width).T
    by_column = compute.list_flatten(lists).take(places.ravel())
    parts = {f"{name}[{k}]": by_column.slice(k * len(cells), len(cells)) for k in range(width)}
    return pd.DataFrame(pa.table(parts).to_pandas()).set_axis(cells.index)


def allowed_actions(name: str, cells: "pd.Series[Any]", actions: list[str]) -> Array:
    """A mask (N, actions), from cells that list labels, or that hold a 0 or 1 for each action."""
    codes, distinct = pd.factorize(cells.map(as_text))
    lists = [_listed(text, actions) for text in distinct]
    are_flags = all(len(own) == len(actions) and set(own) <= {"0", "1"} for own in lists)
    # With actions 0 and 1, "0|1" lists both. Only a repeated digit shows that these are flags.
    if are_flags and (actions != ["0", "1"] or any(len(set(own)) < len(own) for own in lists)):
        if actions != list(map(str, range(len(actions)))):
            raise InputError(
                f"{name} holds flags, whose order is unknown. List the actions' labels"
            )
        masks = np.array(lists) == "1"
    else:
        masks = np.array([np.isin(actions, own) for own in lists])
    if not (usable := masks.any(axis=1)).all():
        raise InputError(
            f"column {name}: {distinct[usable.argmin()]!r} allows none of the logged actions. "
            "Separate their labels with |"
        )
    return np.asarray(masks[codes])


def _listed(text: str, actions: list[str]) -> list[str]:
    if "|" in text or text in actions:
        parts = text.split("|")
    else:
        spaced = any(" " in label for label in actions)
        parts = re.split(r"[;,]" if spaced else r"[;,\s]+", text.strip("[](){} "))
    return as_labels(pd.Series([part.strip("'\" ") for part in parts])).tolist()


class TableEncoding(BaseModel):
    """How a table's columns become observations, and its action labels become numbers."""

    #: Each feature column's categories, or None where it holds numbers.
    features: dict[str, list[str] | None]
    #: The logged combinations of categories, if the log is read as numbered states.
    states: list[list[str]] | None
    #: The label of each discrete action, or None for continuous ones.
    actions: list[str] | None
    #: Those labels as the log first wrote them, as in TRUE for true.
    written: list[str] | None = None
    #: Each action's label in each of its columns, if it has several.
    action_parts: list[list[str]] | None = None
    #: What stands in for a missing number. A flag after the column then says that it was missing.
    fills: dict[str, float] = {}
    #: The column of allowed actions. They end each numbered state, as text, and each vector.
    allowed: str | None = None
    #: For a column with very many categories: how many of the first get a flag of their own. The
    #: rest are numbered, in binary digits.
    flagged: dict[str, int] = {}
    #: False in release 1.0's files, where labels that differ in their spaces are different.
    plain_spaces: bool = False

    def observations(self, rows: Any) -> Array:
        """Encode a DataFrame, a dict of columns, or an array with the features in their order.

        A combination that the log lacks gets the number after the last state's. In a vector, a
        category that the log lacks is one-hot encoded as all zeros.
        """
        columns, masks = self._columns(rows), self.masks(rows)
        if self.states is not None:
            keys = [*map(self._labels, columns), *([] if masks is None else [mask_labels(masks)])]
            if not keys:
                return np.zeros(len(pd.DataFrame(rows)), dtype=np.int64)
            known = pd.MultiIndex.from_tuples(list(map(tuple, self.states)))
            found = known.get_indexer(pd.MultiIndex.from_arrays(keys))
            return np.where(found < 0, len(self.states), found)
        parts = [self._encoded(*pair) for pair in zip(self.features, columns, strict=True)]
        return np.hstack([*parts, *([] if masks is None else [masks])], dtype=np.float32)

    def masks(self, rows: Any) -> Array | None:
        """The actions that each row allows, if the log said which."""
        if self.allowed is None or self.actions is None:
            return None
        if not isinstance(rows, pd.DataFrame | Mapping):
            raise InputError(f"give a DataFrame or a dict, with the column {self.allowed!r}")
        return allowed_actions(self.allowed, _named(rows, [self.allowed])[0], self.actions)

    @property
    def action_mask(self) -> ActionMask | None:
        """The same, for encoded rows."""
        if self.allowed is None or self.actions is None:
            return None
        flags = np.array([list(state[-1]) for state in self.states or ()])
        return ActionMask(len(self.actions), flags == "1" if self.states else None)

    def decoded(self, observations: Array) -> pd.DataFrame:
        """The features of encoded rows: categories, or numbers with NaN for the missing ones."""
        columns: dict[str, Any] = {}
        place = 0
        for k, (name, categories) in enumerate(self.features.items()):
            if categories is None:
                columns[name], place = observations[:, place], place + 1
                if name in self.fills:
                    columns[name] = np.where(observations[:, place], np.nan, columns[name])
                    place += 1
                continue
            if self.states is not None:
                codes = pd.Index(categories).get_indexer(pd.Index([s[k] for s in self.states]))
                codes = codes[observations]
            else:
                flags, digits = self._widths(name)
                weights = np.append(np.arange(flags) + 1, 2 ** np.arange(digits)).astype(np.float32)
                own = observations[:, place : (place := place + flags + digits)]
                codes = (own @ weights - 1 + flags * own[:, flags:].any(axis=1)).astype(np.int64)
            columns[name] = pd.Categorical.from_codes(codes, pd.Index(categories))
        return pd.DataFrame(columns, index=range(len(observations)))

    def has_new_label(self, rows: Any) -> Array:
        """Whether each row has a category that the log lacks."""
        pairs = zip(self.features.values(), self._columns(rows), strict=True)
        new = [~self._labels(c).isin(known) if known else np.zeros(len(c)) for known, c in pairs]
        return np.asarray(np.any(new, axis=0))

    def _widths(self, name: str) -> tuple[int, int]:
        """How many flags, and how many binary digits, stand for a column of categories."""
        total = len(self.features[name] or ())
        flags = self.flagged.get(name, total)
        return flags, (total - flags).bit_length()

    def _labels(self, column: "pd.Series[Any]") -> "pd.Series[str]":
        return as_labels(column, plain_spaces=self.plain_spaces)

    def _encoded(self, name: str, column: "pd.Series[Any]") -> Array:
        if (categories := self.features[name]) is not None:
            codes = pd.Index(categories).get_indexer(pd.Index(self._labels(column)))
            flags, digits = self._widths(name)
            binary = (codes[:, None] - flags + 1).clip(min=0) >> np.arange(digits) & 1 > 0
            return np.hstack([codes[:, None] == np.arange(flags), binary])
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, copy=True)
        parts = [numbers]
        if name in self.fills:
            missing = np.isnan(numbers)
            missing[missing] = self._labels(column[missing]).str.lower().isin(MISSING)
            parts = [np.where(missing, self.fills[name], numbers), missing]
        if not np.isfinite(parts[0]).all():
            raise InputError(f"{name} must hold finite numbers, as it did in the log")
        return np.column_stack(parts).astype(np.float32)

    def _columns(self, rows: Any) -> list["pd.Series[Any]"]:
        if isinstance(rows, pd.DataFrame | Mapping):
            return _named(rows, list(self.features))
        if not self.features:
            return []
        array = np.asarray(rows)
        if array.ndim == 0 or array.size != len(array) * len(self.features):
            raise InputError(f"expected a batch of rows with {', '.join(self.features)}")
        return list(map(pd.Series, array.reshape(len(array), -1).T))


def mask_labels(masks: Array) -> "pd.Series[str]":
    """Each row of flags as text, such as 0110."""
    digits = np.ascontiguousarray(np.where(masks, "1", "0"))
    return pd.Series(digits.view(f"U{masks.shape[1]}").ravel(), dtype=str)


def _named(rows: "pd.DataFrame | Mapping[Any, Any]", names: list[str]) -> list["pd.Series[Any]"]:
    """These columns, with those that were made from a column of vectors made again."""
    if isinstance(rows, Mapping):
        rows = {
            k: list(v) if isinstance(v, np.ndarray) and v.ndim > 1 else v for k, v in rows.items()
        }
    table = pd.DataFrame(rows).reset_index(drop=True)
    table = table.rename(columns=header)
    for whole in {name.rpartition("[")[0] for name in names if name not in table} & set(table):
        table = table.join(vector_parts(whole, table[whole].map(as_text)))
    names = [" ".join(name.split()) for name in names]
    if missing := [name for name in names if name not in table]:
        raise InputError(f"these rows have no column {missing[0]!r}")
    return [table[name] for name in names]
