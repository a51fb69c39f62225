"""A table of text cells, and its columns as numbers, flags, labels or times."""

import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...errors import InputError
from ...types import Array
from .encoding import MISSING, TRUTHS, as_labels, header, vector_parts
from .files import LAYOUT_HINT, Dialect, read_cells
from .marks import NUMBER, OTHER_MARK, POINTED, decimal_mark, proven_marks

DATE = r"\d{4}[-/]\d\d?[-/]\d\d?\b.*|\d{4}-\d\d-\d\dT.*|\d\d?[-./]\d\d?[-./](\d\d|\d{4})\b.*"
_NUMBER_LIKE = r"[-+−]?[.,]?\d([\d.,]|\s\d{3})*([eE][-+]?\d+)?"
_VECTOR = r"[\[(]\s*[-+.\d][-+.\deE,\sna]*[\])]"
_FLAGS = TRUTHS | {"1": 1.0, "0": 0.0, "yes": 1.0, "no": 0.0}
_LARGEST = float(np.finfo(np.float32).max)


class TextTable:
    """A table whose cells are kept as text, so that an error can quote the cell and name its row.

    Headers are in lower case. Rows are indexed as a spreadsheet or an editor numbers them.
    """

    def __init__(self, path: Path, dialect: Dialect, wanted: Collection[str]) -> None:
        """The header is found by the `wanted` names."""
        if dialect.decimal not in (None, *NUMBER):
            raise InputError("--decimal must be '.' or ','")
        table, self._separator = read_cells(path, dialect, set(map(header, wanted)))
        self._decimal = dialect.decimal
        table = table.apply(lambda column: column.fillna("").str.strip())
        table.columns = pd.Index([header(name) for name in table.columns])
        # A column with no header is a saved index, or what a trailing separator leaves.
        table = table.loc[:, ~table.columns.str.fullmatch(r"|unnamed: [\d.]+")]
        if table.columns.has_duplicates:
            raise InputError(
                f"two columns are called {table.columns[table.columns.duplicated()][0]!r}"
            )
        self.table = table if (filled := (table != "").any(axis=1)).all() else table[filled]

    def named(self, option: str, given: str | None, usual: tuple[str, ...] = ()) -> str | None:
        """The column that `option` names or, left out, the one with a usual name."""
        if given is not None and header(given) not in self.table:
            raise self.lacking(f"column {given!r}, which {option} names")
        found = [name for name in ((header(given),) if given else usual) if name in self.table]
        if len(found) > 1:
            raise InputError(f"it has both {found[0]!r} and {found[1]!r}. Choose with {option}")
        return found[0] if found else None

    def lacking(self, what: str) -> InputError:
        found = ", ".join(map(repr, self.table.columns))
        return InputError(f"it has no {what}. Its columns are {found}. {LAYOUT_HINT}")

    def text(self, name: str) -> "pd.Series[str]":
        self.refuse(self.table[name] == "", name, "is empty")
        return pd.Series(self.table[name], dtype=str)

    def split_vectors(self, names: list[str]) -> list[str]:
        """Replace each of these columns whose cells are vectors by its parts, and name them all."""
        found = []
        for name in names:
            if not self.all_match(name, _VECTOR):
                found.append(name)
                continue
            parts = vector_parts(name, self.table[name])
            self.table = pd.concat([self.table.drop(columns=name), parts], axis=1)
            found += list(parts.columns)
        return found

    def all_match(self, name: str, pattern: str) -> bool:
        cells = self.table[name]
        return bool(re.fullmatch(pattern, cells.iloc[0]) and cells.str.fullmatch(pattern).all())

    def looks_numeric(self, name: str) -> bool:
        cells = self.table[name]
        if not (
            re.fullmatch(_NUMBER_LIKE, cells.iloc[0]) or cells.str.fullmatch(_NUMBER_LIKE).any()
        ):
            return False
        return not self.all_match(name, DATE)

    def numbers(self, name: str, otherwise: str = "", *, may_lack: bool = False) -> Array:
        """With `may_lack`, a missing number is NaN."""
        cells = self.table[name]
        if any(re.fullmatch(POINTED, cell) for cell in cells.iloc[:20]):
            with suppress(ValueError):  # most columns need no more than this
                if (np.abs(numbers := _as_floats(cells)) <= _LARGEST).all():
                    return numbers
        text = self.table[name] if may_lack else self.text(name)
        if text.str.contains("[^ -~]").any():  # as in a typeset minus, or wide digits
            text = text.str.normalize("NFKC").str.replace("−", "-")
        mark = decimal_mark(text, self._decimal, self._separator, self._proven_marks)
        if mark is None:
            reason = (
                "could have a decimal mark, or one that groups thousands. "
                "Say which is the decimal mark, with --decimal '.' or --decimal ','"
            )
            self.refuse(text.str.contains("[.,]"), name, reason)
        assert mark is not None
        if (unread := ~text.str.fullmatch(NUMBER[mark])).any():
            odd = text[unread]
            reason = f"has another decimal mark than the {mark!r} in the rest of its column"
            self.refuse(odd.str.fullmatch(NUMBER[OTHER_MARK[mark]]), name, reason)
            is_missing = odd.str.lower().isin(MISSING) & may_lack
            self.refuse(~is_missing, name, f"is not a number{otherwise}")
            text = text.mask(unread, "nan")
        if text.str.contains(grouping := f"[{OTHER_MARK[mark]} '’]").any() or mark == ",":
            text = text.str.replace(grouping, "", regex=True).str.replace(",", ".")
        numbers = _as_floats(text)
        self.refuse(pd.Series(np.abs(numbers) > _LARGEST, text.index), name, "is too large")
        return numbers

    def outcomes(self, name: str) -> Array:
        """Numbers, or else yes and no as 1 and 0."""
        is_flag = self.all_match(name, "(?i)true|false|yes|no")
        return self.flags(name).astype(float) if is_flag else self.numbers(name)

    def times(self, name: str) -> Array:
        """Numbers that are in the order of a column of numbers or dates."""
        if self.looks_numeric(name):
            return self.numbers(name)
        text = self.text(name)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            readings = [pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)]
            if readings[0].isna().any() and self.all_match(name, DATE):
                readings = [
                    pd.to_datetime(text, dayfirst=first, errors="coerce", utc=True)
                    for first in (False, True)
                ]
        if not (orders := [own.rank().to_numpy() for own in readings if own.notna().all()]):
            reason = "is not a number, or a time such as 2026-01-31 09:30"
            self.refuse(min((own.isna() for own in readings), key=sum), name, reason)
        reason = "could have its day or its month first. Write dates as 2026-01-31"
        self.refuse(pd.Series(orders[0] != orders[-1], text.index), name, reason)
        return orders[0]

    def flags(self, name: str, *, may_lack: bool = False) -> Array:
        flags = self._as_labels(name, may_lack=may_lack).str.lower().map(_FLAGS | {"": 0.0})
        self.refuse(flags.isna(), name, "is not true, false, 1 or 0")
        return flags.to_numpy(bool)

    def labels(self, name: str, *, may_lack: bool = False) -> "pd.Series[str]":
        labels = self._as_labels(name, may_lack=may_lack)
        distinct = labels.drop_duplicates()
        reason = "is also written with other capitals. Spell each label in one way"
        self.refuse(distinct.str.lower().duplicated(), name, reason)
        return labels

    def refuse(self, bad: "pd.Series[Any]", name: str, reason: str) -> None:
        if bad.any():
            row = bad.index[bad.to_numpy(bool)][0]
            raise InputError(f"row {row}, column {name}: {self.table[name][row]!r} {reason}")

    def _as_labels(self, name: str, *, may_lack: bool = False) -> "pd.Series[str]":
        text = self.table[name] if may_lack else self.text(name)
        if self._decimal == "," or self._separator == ";":
            text = text.str.replace(r"^(-?\d+),00?$", r"\1", regex=True)
        return as_labels(text)

    def _proven_marks(self) -> set[str]:
        return {mark for _, cells in self.table.head(1000).items() for mark in proven_marks(cells)}


def _as_floats(text: "pd.Series[str]") -> Array:
    """Adding 0 makes −0 and 0 one number."""
    return np.asarray(np.asarray(pa.array(text).cast(pa.float64())) + 0.0)
