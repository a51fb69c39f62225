"""The numbers behind the page's charts of a chosen track, sweep and agents."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..analysis.degradation import ALL_SWEEPS
from ..analysis.tracks import SIZES
from .finding import group_title


def explorer_data(tables: Mapping[str, pd.DataFrame]) -> list[dict[str, Any]]:
    """Return an entry for each track or part of one, and each of its sweeps, with "all" first.

    An estimate is a list of the agents' [mean, low, high]. A margin is the matrix of the paired
    intervals' half-widths, with which the page can compare any of the agents.
    """
    if tables["degradation_curves"].empty:
        return []
    curves, pairs = (
        dict(iter(rows.groupby(["group", "sweep"]))) if len(rows) else {}
        for rows in (tables["degradation_curves"], tables["degradation_pairs"])
    )
    pooled, entries = {group for group, _ in curves}, []
    for group, rows in tables["degradation"].groupby("group", sort=False):
        sweeps = [name for name in rows["sweep"].unique() if name != ALL_SWEEPS]
        for sweep in [ALL_SWEEPS] * (len(sweeps) > 1) + sweeps if group in pooled else ():
            ends = rows[rows["sweep"] == sweep].set_index("agent").sort_index()
            entry = {"track": group_title(str(group)), "sweep": sweep, "agents": list(ends.index)}
            entry |= {"tasks": int(ends["tasks"].iloc[0]), "metric": ends["metric"].iloc[0]}
            for name in ("drop", "at_worst"):
                entry[name] = _estimates(ends, name)
                entry[f"{name}_margin"] = _margins(pairs.get((group, sweep)), name)
            entry["levels"] = _levels(curves.get((group, sweep)), ends)
            entries.append(entry)
    return entries


def _levels(curves: pd.DataFrame | None, ends: pd.DataFrame) -> list[dict[str, Any]]:
    """Describe each level of a sweep or, for the mean over the sweeps, only its two ends."""
    if curves is None:
        return [
            {"name": end, "u": None, "behavior": None, "results": _estimates(ends, f"at_{end}")}
            for end in ("best", "worst")
        ]
    levels = []
    for _, rows in curves.groupby("position"):
        first = rows.iloc[0]
        is_size = first["sweep"] in SIZES
        name = f"{first['level']:,.0f}" if is_size else f"{100 * first['level']:.3g}%"
        u, behavior = _rounded(first[["u", "behavior"]])
        results = _estimates(rows.sort_values("agent"), "mean")
        levels.append({"name": name, "u": u, "behavior": behavior, "results": results})
    return levels


def _estimates(rows: pd.DataFrame, name: str) -> Any:
    return _rounded(rows[[name, f"{name}_low", f"{name}_high"]])


def _margins(pairs: pd.DataFrame | None, name: str) -> Any:
    if pairs is None:
        return [[None]]
    pairs = pairs.assign(margin=pairs[f"{name}_high"] - pairs[name])
    return _rounded(pairs.pivot(index="agent", columns="rival", values="margin"))


def _rounded(values: ArrayLike) -> Any:
    """Return nested lists of numbers to five significant digits, with None for missing ones."""
    short = np.frompyfunc(lambda x: float(f"{x:.5g}") if np.isfinite(x) else None, 1, 1)
    return short(np.asarray(values, float)).tolist()
