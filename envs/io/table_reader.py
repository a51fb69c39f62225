"""A CSV or Parquet file as text cells, and its columns as numbers, flags or labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..types import Array
from .encoding import TRUTHS, as_labels

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_NUMBER_LIKE = r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?"
_FLAGS = TRUTHS | {"1": 1.0, "0": 0.0, "yes": 1.0, "no": 0.0}
_LAYOUT_HINT = (
    "If the columns aren't separated by commas, give --separator. "
    "If lines come before the header, give --skip-lines"
)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    skip_lines: int = 0


class TextTable:
    """A table whose cells are kept as text, so that an error can quote the cell and name its row.

    Headers are in lower case. Rows are indexed as a spreadsheet or an editor numbers them.
    """

    def __init__(self, path: Path, dialect: Dialect) -> None:
        if path.suffix.lower() == ".parquet":
            table, self._decimal = _read_parquet(path), "."
        else:
            table, self._decimal = _read_csv(path, dialect), dialect.decimal
        table = table.apply(lambda column: column.fillna("").str.strip())
        table.columns = pd.Index([str(name).strip().lower() for name in table.columns])
        # A column with no header is a saved index, or what a trailing separator leaves.
        table = table.loc[:, table.columns != ""]
        if table.columns.has_duplicates:
            raise InputError(
                f"two columns are called {table.columns[table.columns.duplicated()][0]!r}"
            )
        self.table = table[(table != "").any(axis=1)]

    def named(self, option: str, given: str | None, usual: tuple[str, ...] = ()) -> str | None:
        """The column that `option` names or, left out, the one with a usual name."""
        if given is not None and given.strip().lower() not in self.table:
            raise self.lacking(f"column {given!r}, which {option} names")
        found = [
            name for name in ((given.strip().lower(),) if given else usual) if name in self.table
        ]
        if len(found) > 1:
            raise InputError(f"it has both {found[0]!r} and {found[1]!r}. Choose with {option}")
        return found[0] if found else None

    def lacking(self, what: str) -> InputError:
        found = ", ".join(map(repr, self.table.columns))
        return InputError(f"it has no {what}. Its columns are {found}. {_LAYOUT_HINT}")

    def text(self, name: str) -> "pd.Series[str]":
        self.refuse(self.table[name] == "", name, "is empty")
        return pd.Series(self.table[name], dtype=str)

    def looks_numeric(self, name: str) -> bool:
        return bool(self.table[name].str.fullmatch(_NUMBER_LIKE).any())

    def numbers(self, name: str, otherwise: str = "") -> Array:
        text, other_mark = self.text(name), "," if self._decimal == "." else "."
        plain = text.str.replace(self._decimal, ".").mask(
            text.str.contains(other_mark, regex=False)
        )
        numbers = pd.to_numeric(plain, errors="coerce").astype(float)
        hint = f"If {other_mark!r} is its decimal mark, give --decimal {other_mark!r}"
        self.refuse(
            plain.isna() & text.str.fullmatch(_NUMBER_LIKE), name, f"is not a number. {hint}"
        )
        self.refuse(numbers.isna(), name, f"is not a number{otherwise}")
        self.refuse(numbers.abs() > float(np.finfo(np.float32).max), name, "is too large")
        return np.asarray(plain, dtype=float)  # which, unlike to_numeric, rounds correctly

    def flags(self, name: str) -> Array:
        flags = self._as_labels(name).str.lower().map(_FLAGS)
        self.refuse(flags.isna(), name, "is not true, false, 1 or 0")
        return flags.to_numpy(bool)

    def labels(self, name: str) -> "pd.Series[str]":
        labels = self._as_labels(name)
        first_spelling = labels.groupby(labels.str.lower()).transform("first")
        reason = "is also written with other capitals. Spell each label in one way"
        self.refuse(labels != first_spelling, name, reason)
        return labels

    def refuse(self, bad: "pd.Series[Any]", name: str, reason: str) -> None:
        if bad.any():
            row = bad.index[bad.to_numpy(bool)][0]
            raise InputError(f"row {row}, column {name}: {self.table[name][row]!r} {reason}")

    def _as_labels(self, name: str) -> "pd.Series[str]":
        return as_labels(
            self.text(name).str.replace(r"^(-?\d+),0+$", r"\1", regex=True)
            if self._decimal == ","
            else self.text(name)
        )


def _read_csv(path: Path, dialect: Dialect) -> pd.DataFrame:
    separator = "\t" if dialect.separator in ("\\t", "tab") else dialect.separator
    if len(separator) != 1 or dialect.decimal not in (".", ","):
        raise InputError("--separator must be one character or 'tab', and --decimal '.' or ','")
    try:
        lines = pd.read_csv(
            path,
            sep=separator,
            encoding=dialect.encoding,
            skiprows=dialect.skip_lines,
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (UnicodeError, LookupError) as error:
        hint = "Give its --encoding, such as cp1252 or utf-16"
        raise InputError(f"it is not {dialect.encoding} text ({error}). {hint}") from error
    except ValueError as error:
        raise InputError(f"it is not a table ({str(error).strip()}). {_LAYOUT_HINT}") from error
    lines.index += 1 + dialect.skip_lines
    return lines[1:].set_axis(list(lines.iloc[0].fillna("")), axis=1)


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise InputError(f"it can't be read as Parquet ({error})") from error
    table = table.reset_index(drop=not any(table.index.names))
    return table.astype(str).mask(table.isna()).set_axis(table.index + 1)
