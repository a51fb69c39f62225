"""comparison.html: a comparison as one web page, which needs no network and runs no script."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ...algorithms.guards.support import Support
from ..reporting.documents import templates
from .ranking import Comparison
from .subgroups import LOW_COVERAGE_COUNT, Differences
from .summary import assumptions, conclusion, decision

_DRAWN = ["least_gain", "gain_low", "gain", "gain_high"]
_GROUPS_SHOWN = 10
_OPTION = re.compile(r" \(--(features|ignore|propensity|reward-range)\)")


def comparison_page(
    comparison: Comparison,
    table: pd.DataFrame,
    *,
    name: str,
    unit: str,
    about_log: Sequence[str],
    record: Mapping[str, str],
) -> str:
    """Render the page. `table` is comparison.csv, and `record` says how it was produced."""
    chosen = comparison.chosen
    support = comparison.evidence.support
    if support and chosen.log.has_step_feature:
        support = Support.of(chosen.log.data)
    differences = Differences(chosen.log, chosen.candidate.policy, support)
    changes = differences.changes()
    shown, rest = changes[:_GROUPS_SHOWN], changes[_GROUPS_SHOWN:]
    return (
        templates()
        .get_template("comparison.html")
        .render(
            name=name,
            decision=decision(comparison, unit),
            unit=unit,
            behavior=comparison.evidence.behavior.value,
            reasons=_without_options(conclusion(comparison, unit)),
            assumed=_without_options(assumptions(comparison)),
            about_log=_without_options(about_log),
            tested=_chart(table[table["episodes"] == "test"], _DRAWN),
            ranked=_chart(table[table["episodes"] == "selection"], _DRAWN[1:]),
            differences=differences,
            changes=shown.drop(columns="fraction"),
            other_changes=rest.drop(columns="fraction"),
            other_fraction=rest["fraction"].sum(),
            low_coverage_count=LOW_COVERAGE_COUNT,
            record=record,
        )
    )


def _without_options(sentences: Iterable[str]) -> list[str]:
    """Drop the hints at options, since the page is for readers who didn't run the command."""
    return [_OPTION.sub("", sentence) for sentence in sentences]


def _chart(rows: pd.DataFrame, drawn: list[str]) -> dict[str, Any]:
    """Return the rows and ticks, positioned on an axis that spans zero and the `drawn` columns."""
    values = np.append(rows[drawn].to_numpy(float), 0)
    ends = np.nanmin(values), np.nanmax(values)
    ticks = np.asarray(
        MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(*ends if np.ptp(ends) else (-1, 1))
    )

    def position(values: Any) -> Any:
        return np.round(100 * (values - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    return {
        "rows": rows.join(position(rows[drawn]).add_suffix("_at")).to_dict("records"),
        "ticks": [
            (f"{tick:+,.10g}" if abs(tick) > 1e-9 * np.ptp(ticks) else "0", position(tick))
            for tick in ticks
        ],
        "zero": position(0),
    }
