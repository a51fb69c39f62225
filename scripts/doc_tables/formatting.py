"""Tables and intervals as Markdown, and where the results are."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"


def markdown(table: pd.DataFrame) -> str:
    """A table as Markdown, with one decimal place, and with numbers aligned to the right."""

    def shown(name: object, value: object) -> str:
        text = "" if pd.isna(value) else f"{value:.1f}" if isinstance(value, float) else str(value)
        text = re.sub(r"-(?=0\.0+\b)", "", text)
        if name == "agent" and text:
            return f"`{text}`"
        return re.sub(r"(?<![\w`])-(?=\d)", "−", text)

    rows = [list(map(str, table)), *([shown(*x) for x in r.items()] for _, r in table.iterrows())]
    is_text = [any(re.search("[a-z]{3}", row[k]) for row in rows[1:]) for k in range(len(rows[0]))]
    header, *body = (f"| {' | '.join(row)} |".replace("  ", " ") for row in rows)
    return "\n".join([header, "|" + "".join("---|" if x else "--:|" for x in is_text), *body])


def interval(measured: Iterable[float], digits: int = 1) -> str:
    """An estimate as text, followed by its interval if it has one."""
    middle, low, high = (f"{number:.{digits}f}" for number in measured)
    return middle if low == "nan" else f"{middle} ({low} to {high})"
