"""A CSV, Parquet or Excel file as a grid of text, under its header."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO, StringIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from ...errors import InputError, unknown
from .encoding import as_text, header

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
#: Any other encoding is a guess, which could change the labels.
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_SEPARATORS = [",", ";", "\t", "|"]
_LINES_SAMPLED = 100
LAYOUT_HINT = "If that is not its header, give --separator or --skip-lines"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a file was saved. What is left out is found from the file."""

    separator: str | None = None
    #: It settles numbers such as 1.250, whose column doesn't show what the mark means.
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    sheet: str | None = None


def is_table(path: Path) -> bool:
    return _suffix(path) in SUFFIXES


def _suffix(path: Path) -> str:
    """The one that says what the file holds, as `.csv` does in `log.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def read_cells(path: Path, dialect: Dialect, wanted: Collection[str]) -> tuple[pd.DataFrame, str]:
    """The cells, with rows numbered as an editor does, and any separator between them.

    The header is the first row with one of the `wanted` names, so titles above it are passed over.
    """
    if dialect.sheet is not None and _suffix(path) != ".xlsx":
        raise InputError("--sheet is for .xlsx files")
    if _suffix(path) == ".parquet":
        return _read_parquet(path), ""
    if _suffix(path) == ".xlsx":
        return _read_workbook(path, dialect, wanted), ""
    return _read_csv(path, dialect, wanted)


def _read_csv(path: Path, dialect: Dialect, wanted: Collection[str]) -> tuple[pd.DataFrame, str]:
    import clevercsv

    content = _as_utf_8(path, dialect.encoding)
    start = StringIO(content[: 2**22].decode(errors="ignore").replace("\0", ""), newline=None)
    lines = list(islice(start, dialect.skip_lines, dialect.skip_lines + _LINES_SAMPLED))
    separator = {"tab": "\t", "\\t": "\t"}.get(dialect.separator or "", dialect.separator)
    if separator is None and (sample := "".join(lines)[:20_000]).strip():
        found = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
        separator = found.delimiter if found else None
    if len(separator := separator or ",") != 1:
        raise InputError("--separator must be one character, or 'tab'")
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        above = dialect.skip_lines + (_header_row(rows, wanted) or 0)
        cells = pd.read_csv(
            BytesIO(content),
            sep=separator,
            skiprows=above,
            header=None,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"it is not a table ({str(error).strip()}), or no line has the names that --action and "
            "--reward give. If it was misread, give --separator or --skip-lines"
        ) from error
    return _under_header(cells, above), separator


def _as_utf_8(path: Path, encoding: str | None) -> bytes:
    from charset_normalizer import from_bytes
    from fsspec.implementations.local import LocalFileSystem

    try:
        with LocalFileSystem().open(str(path), compression="infer") as file:
            content: bytes = file.read()
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"it can't be opened, and may be truncated ({error})") from error
    hint = "Give its --encoding, such as cp1252, which Excel writes in western Europe and America"
    if encoding is None:
        if (found := from_bytes(content, cp_isolation=_UNICODE).best()) is None:
            raise InputError(f"it is not Unicode text. {hint}")
        encoding = found.encoding
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(f"it is not {encoding} text ({error}). {hint}") from error


def _read_workbook(path: Path, dialect: Dialect, wanted: Collection[str]) -> pd.DataFrame:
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
    names = [name for name, cells in sheets.items() if not cells.empty]
    if not names:
        raise InputError("its sheets are empty")
    tops = {
        n: _header_row(sheets[n].head(_LINES_SAMPLED).to_numpy().tolist(), wanted) for n in names
    }
    if dialect.sheet is None:
        chosen = [name for name in names if tops[name] is not None] or names
    elif not (chosen := [name for name in names if header(name) == header(dialect.sheet)]):
        raise InputError(unknown("sheet", dialect.sheet, names))
    if len(chosen) > 1:
        raise InputError(f"the log could be on any of the sheets {chosen}. Choose with --sheet")
    top = tops[chosen[0]] or 0
    return _under_header(sheets[chosen[0]][top:], dialect.skip_lines)


def _header_row(rows: Iterable[Sequence[object]], wanted: Collection[str]) -> int | None:
    """Of the rows with most of the wanted names, the first."""
    counts = [len(set(map(header, row)) & set(wanted)) for row in rows]
    return counts.index(max(counts)) if any(counts) else None


def _under_header(lines: pd.DataFrame, skipped: int) -> pd.DataFrame:
    lines = lines.set_axis(lines.index + 1 + skipped)
    return lines.iloc[1:].set_axis(list(lines.iloc[0].fillna("")), axis=1)


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        # In NumPy's types, whole numbers beside a null would be rounded to floats.
        table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (ValueError, OSError) as error:
        raise InputError(f"it can't be read as Parquet ({error})") from error
    table = table.reset_index(drop=not any(table.index.names))
    return pd.DataFrame(table.apply(_as_texts)).mask(table.isna()).set_axis(table.index + 1)


def _as_texts(cells: "pd.Series[Any]") -> "pd.Series[str]":
    first = next(iter(cells), None)
    if isinstance(first, np.ndarray) and first.dtype.kind == "f":  # long vectors, so all at once
        lists = pa.array(cells).cast(pa.list_(pa.string()))
        return "[" + pd.Series(compute.binary_join(lists, ", ").to_pandas(), dtype=str) + "]"
    return cells.map(as_text) if cells.dtype == object else cells.astype(str)
