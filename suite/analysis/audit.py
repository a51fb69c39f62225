"""Is an agent's estimate of its own value really below the truth, and by how much?"""

from typing import Any

import numpy as np
import pandas as pd

from .scores import ALL_TASKS, summarise
from .statistics import median, proportion

_COLUMNS = ["task", "agent", "validity", "validity_low", "validity_high"]
_COLUMNS += ["slack", "slack_low", "slack_high", "error", "error_low", "error_high", "runs"]


def audit_table(runs: pd.DataFrame) -> pd.DataFrame:
    """How often, and by how much, each agent's estimate is below the truth, on exact tasks.

    `slack` is the median of truth less estimate, and `error` the median of its size. Tasks are
    pooled for validity alone, since their values have different units.
    """
    runs = runs.assign(result=runs["audited_value"] - runs["value_estimate"])
    runs = runs[runs["result"].notna()]
    rows: list[tuple[Any, ...]] = [
        (ALL_TASKS, agent, *_validity(own), *[np.nan] * 6, len(own))
        for agent, own in runs.groupby("agent")
        if own["task"].nunique() > 1
    ]
    for place, own in runs.groupby(["task", "agent"]):
        sizes = *summarise(median, own), *summarise(median, own, own["result"].abs())
        rows.append((*place, *_validity(own), *sizes, len(own)))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _validity(runs: pd.DataFrame) -> tuple[float, float, float]:
    return summarise(proportion, runs, runs["result"] >= -1e-7 * runs["audited_value"].abs())
