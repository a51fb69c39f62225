"""Whether a point or a comma is a column's decimal mark. The other one can group thousands."""

from collections.abc import Callable

import pandas as pd

_WHOLE = r"([1-9]\d{0,2}([GROUP '’]\d{3})+|\d+)"
#: A number with each decimal mark.
NUMBER = {
    mark: rf"[-+]?({_WHOLE.replace('GROUP', other)}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    for mark, other in (".,", ",.")
}
#: A number whose point can only be a decimal mark.
POINTED = r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))"
OTHER_MARK = {".": ",", ",": "."}


def proven_marks(cells: "pd.Series[str]") -> list[str]:
    """The decimal marks without which some cells are no numbers, the commoner first."""
    point, comma = (cells.str.fullmatch(NUMBER[mark]) for mark in ".,")
    counts = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    return sorted(filter(counts.__getitem__, counts), key=lambda mark: -counts[mark])


def decimal_mark(
    cells: "pd.Series[str]", given: str | None, separator: str, elsewhere: Callable[[], set[str]]
) -> str | None:
    """None if numbers such as 1.250 could mean either. `elsewhere` gives other columns' marks."""
    marked = cells[cells.str.contains("[.,]")]
    if marked.empty:
        return "."
    if proven := proven_marks(marked.head(1000)) or proven_marks(marked):
        return proven[0]
    if given or (marked := marked[marked.str.fullmatch(NUMBER["."])]).empty:
        return given or "."
    mark = "." if "." in marked.iloc[0] else ","
    is_usual = mark == "." and separator != ";"
    if not is_usual and elsewhere() == {OTHER_MARK[mark]}:
        return OTHER_MARK[mark]
    # What writes 812 for 812.000 would also write 1.25 for 1.250.
    seems_grouped = cells.str.fullmatch(r"[-+]?[1-9]\d*").any() and marked.str.endswith("0").any()
    return mark if not seems_grouped and (is_usual or elsewhere() == {mark}) else None
