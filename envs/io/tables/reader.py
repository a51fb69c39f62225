"""A CSV, Parquet or Excel file as text cells, and its columns as numbers, flags or labels."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ...types import Array
from .encoding import MISSING, TRUTHS, as_labels, as_text, vector_parts

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_NUMBER_LIKE = r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?"
_VECTOR = r"[\[(]\s*[-+.\d][-+.\deE,\sna]*[\])]"
_FLAGS = TRUTHS | {"1": 1.0, "0": 0.0, "yes": 1.0, "no": 0.0}
_LAYOUT_HINT = (
    "If the columns aren't separated by commas, give --separator. "
    "If lines come before the header, give --skip-lines"
)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    #: By default a tab in a .tsv file, and otherwise a comma.
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_lines: int = 0


def is_table(path: Path) -> bool:
    return _suffix(path) in SUFFIXES


def _suffix(path: Path) -> str:
    """The one that says what the file holds, as `.csv` does in `log.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


class TextTable:
    """A table whose cells are kept as text, so that an error can quote the cell and name its row.

    Headers are in lower case. Rows are indexed as a spreadsheet or an editor numbers them.
    """

    def __init__(self, path: Path, dialect: Dialect) -> None:
        if _suffix(path) == ".parquet":
            table, self._decimal = _read_parquet(path), "."
        elif _suffix(path) == ".xlsx":
            table, self._decimal = _read_workbook(path, dialect), "."
        else:
            table, self._decimal = _read_csv(path, dialect), dialect.decimal
        table = table.apply(lambda column: column.fillna("").str.strip())
        table.columns = pd.Index([_header(name) for name in table.columns])
        # A column with no header is a saved index, or what a trailing separator leaves.
        table = table.loc[:, ~table.columns.str.fullmatch(r"|unnamed: [\d.]+")]
        if table.columns.has_duplicates:
            raise InputError(
                f"two columns are called {table.columns[table.columns.duplicated()][0]!r}"
            )
        self.table = table[(table != "").any(axis=1)]

    def named(self, option: str, given: str | None, usual: tuple[str, ...] = ()) -> str | None:
        """The column that `option` names or, left out, the one with a usual name."""
        if given is not None and _header(given) not in self.table:
            raise self.lacking(f"column {given!r}, which {option} names")
        found = [name for name in ((_header(given),) if given else usual) if name in self.table]
        if len(found) > 1:
            raise InputError(f"it has both {found[0]!r} and {found[1]!r}. Choose with {option}")
        return found[0] if found else None

    def lacking(self, what: str) -> InputError:
        found = ", ".join(map(repr, self.table.columns))
        return InputError(f"it has no {what}. Its columns are {found}. {_LAYOUT_HINT}")

    def text(self, name: str) -> "pd.Series[str]":
        self.refuse(self.table[name] == "", name, "is empty")
        return pd.Series(self.table[name], dtype=str)

    def split_vectors(self, names: list[str]) -> list[str]:
        """Replace each of these columns whose cells are vectors by its parts, and name them all."""
        found = []
        for name in names:
            cells = self.table[name]
            if not cells.str.fullmatch(_VECTOR).all():
                found.append(name)
                continue
            parts = vector_parts(name, cells)
            self.table = self.table.drop(columns=name).join(parts)
            found += list(parts.columns)
        return found

    def looks_numeric(self, name: str) -> bool:
        return bool(self.table[name].str.fullmatch(_NUMBER_LIKE).any())

    def numbers(self, name: str, otherwise: str = "", *, may_lack: bool = False) -> Array:
        """With `may_lack`, a missing number is NaN."""
        text = self.table[name] if may_lack else self.text(name)
        missing = text.str.lower().isin(MISSING) & may_lack
        text, other_mark = text.mask(missing, "0"), "," if self._decimal == "." else "."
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
        # Unlike to_numeric, this rounds correctly.
        return np.where(missing, np.nan, np.asarray(plain, dtype=float))

    def flags(self, name: str) -> Array:
        flags = self._as_labels(name).str.lower().map(_FLAGS)
        self.refuse(flags.isna(), name, "is not true, false, 1 or 0")
        return flags.to_numpy(bool)

    def labels(self, name: str, *, may_lack: bool = False) -> "pd.Series[str]":
        labels = self._as_labels(name, may_lack=may_lack)
        first_spelling = labels.groupby(labels.str.lower()).transform("first")
        reason = "is also written with other capitals. Spell each label in one way"
        self.refuse(labels != first_spelling, name, reason)
        return labels

    def refuse(self, bad: "pd.Series[Any]", name: str, reason: str) -> None:
        if bad.any():
            row = bad.index[bad.to_numpy(bool)][0]
            raise InputError(f"row {row}, column {name}: {self.table[name][row]!r} {reason}")

    def _as_labels(self, name: str, *, may_lack: bool = False) -> "pd.Series[str]":
        text = self.table[name] if may_lack else self.text(name)
        if self._decimal == ",":
            text = text.str.replace(r"^(-?\d+),0+$", r"\1", regex=True)
        return as_labels(text)


def _read_csv(path: Path, dialect: Dialect) -> pd.DataFrame:
    separator = dialect.separator or ("tab" if _suffix(path) == ".tsv" else ",")
    separator = "\t" if separator in ("\\t", "tab") else separator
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
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it can't be opened, and may be truncated ({error})") from error
    return _under_header(lines, dialect)


def _read_workbook(path: Path, dialect: Dialect) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path,
            sheet_name=None,
            engine="openpyxl",
            header=None,
            skiprows=dialect.skip_lines,
            dtype=str,
            keep_default_na=False,
        )
    except (ValueError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"it can't be read as an Excel workbook ({error})") from error
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if len(filled) != 1:
        raise InputError(f"it must have one sheet with data, but has {list(filled)}")
    return _under_header(filled.popitem()[1], dialect)


def _under_header(lines: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    lines.index += 1 + dialect.skip_lines
    return lines[1:].set_axis(list(lines.iloc[0].fillna("")), axis=1)


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise InputError(f"it can't be read as Parquet ({error})") from error
    table = table.reset_index(drop=not any(table.index.names))
    text = table.apply(
        lambda cells: cells.map(as_text) if cells.dtype == object else cells.astype(str)
    )
    return pd.DataFrame(text).mask(table.isna()).set_axis(table.index + 1)


def _header(name: object) -> str:
    return " ".join(str(name).split()).lower()
