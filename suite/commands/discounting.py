"""Noticing a task on which undiscounted scores hide the differences between policies."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ..execution.records import Record

_NEAR_BEST, _GAP, _SHARE_OF_RUNS = 95, 10, 0.1


def discounting_warnings(records: Sequence[Record]) -> Iterator[str]:
    """For each task where many runs score near 100, and far less by their discounted value."""
    runs = pd.DataFrame(records, columns=["task", "score", "discounted_score"]).dropna()
    for task, own in runs.groupby("task"):
        hidden = own[(own["score"] > _NEAR_BEST) & (own["discounted_score"] < own["score"] - _GAP)]
        if len(hidden) >= _SHARE_OF_RUNS * len(own):
            yield (
                f"{task}: {len(hidden)} of {len(own)} runs score {hidden['score'].median():.1f} "
                f"by return, but {hidden['discounted_score'].median():.1f} by discounted value "
                '(medians). If speed counts, set score = "discounted" on the task'
            )
