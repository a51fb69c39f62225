"""A comparison as one web page, which needs no network and runs no script."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ...reporting.documents import templates
from .groups import THIN_ROWS, Differences
from .summary import BEHAVIOR


def comparison_page(
    *,
    name: str,
    verdict: str,
    reasons: Sequence[str],
    about_log: Sequence[str],
    table: pd.DataFrame,
    differences: Differences,
    record: Mapping[str, str],
) -> str:
    tested = table[table["episodes"] != "selection"]
    # One noisy candidate must not squeeze the others' bars to nothing.
    low = min(tested["ci_low"].min(), table["ci_low"].median(), table["estimate"].min())
    high = max(tested["ci_high"].max(), table["ci_high"].median(), table["estimate"].max())
    places = 100 * (table[["ci_low", "estimate", "ci_high"]] - low) / ((high - low) or 1.0)
    rows = table.join(places.clip(0, 100).round(1).add_suffix("_at"))
    return (
        templates()
        .get_template("comparison.html")
        .render(
            name=name,
            verdict=verdict,
            reasons=reasons,
            about_log=about_log,
            tested=rows[table["episodes"] != "selection"].to_dict("records"),
            ranked=rows[table["episodes"] == "selection"].to_dict("records"),
            behavior_at=rows.loc[rows["policy"] == BEHAVIOR, "estimate_at"].iloc[0],
            differences=differences,
            thin_rows=THIN_ROWS,
            record=record,
        )
    )
