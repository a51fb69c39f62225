"""Our D4RL scores beside other people's.

published.csv holds final normalised scores on the v2 datasets, from the README of CORL
(https://github.com/corl-team/CORL) and from the documentation of robomimic.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd


def published_table(runs: pd.DataFrame, manifest: Mapping[str, Any]) -> pd.DataFrame:
    """Each mean score and the published one, for `d4rl` alone, which has their settings."""
    if manifest.get("experiment", {}).get("name") != "d4rl":
        return pd.DataFrame()
    ours = runs.groupby(["task", "agent"], as_index=False).agg(mean=("result", "mean"))
    table = ours.merge(pd.read_csv(Path(__file__).with_suffix(".csv")))
    return table[["task", "agent", "source", "mean", "published"]]
