"""A comparison as one web page, which needs no network and runs no script."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ...algorithms.guards.support import Support
from ..reporting.documents import templates
from .groups import THIN_ROWS, Differences
from .ranking import Comparison
from .summary import assumed, conclusion, verdict

_DRAWN = ["least_gain", "gain_low", "gain", "gain_high"]
_GROUPS_SHOWN = 10


def comparison_page(
    found: Comparison,
    table: pd.DataFrame,
    *,
    name: str,
    unit: str,
    about_log: Sequence[str],
    record: Mapping[str, str],
) -> str:
    chosen = found.chosen
    support = found.evidence.support
    if support and chosen.log.is_timed:
        support = Support.of(chosen.log.data)
    differences = Differences(chosen.log, chosen.candidate.policy, support)
    changes = differences.changes()
    shown, rest = changes[:_GROUPS_SHOWN], changes[_GROUPS_SHOWN:]
    return (
        templates()
        .get_template("comparison.html")
        .render(
            name=name,
            verdict=verdict(found),
            unit=unit,
            behavior=found.evidence.behavior.value,
            reasons=list(conclusion(found, unit)),
            assumed=list(assumed(found)),
            about_log=about_log,
            tested=_chart(table[table["episodes"] == "test"], _DRAWN),
            ranked=_chart(table[table["episodes"] == "selection"], _DRAWN[1:]),
            differences=differences,
            changes=shown.drop(columns="share"),
            other_changes=rest.drop(columns="share"),
            other_share=rest["share"].sum(),
            thin_rows=THIN_ROWS,
            record=record,
        )
    )


def _chart(rows: pd.DataFrame, drawn: list[str]) -> dict[str, Any]:
    """The rows and ticks, with their places on an axis that holds zero and all that is drawn."""
    values = np.append(rows[drawn].to_numpy(float), 0)
    ends = np.nanmin(values), np.nanmax(values)
    ticks = np.asarray(
        MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(*ends if np.ptp(ends) else (-1, 1))
    )

    def place(values: Any) -> Any:
        return np.round(100 * (values - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    return {
        "rows": rows.join(place(rows[drawn]).add_suffix("_at")).to_dict("records"),
        "ticks": [
            (f"{tick:+,.10g}" if abs(tick) > 1e-9 * np.ptp(ticks) else "0", place(tick))
            for tick in ticks
        ],
        "zero": place(0),
    }
