"""Does the advice that is drawn from `core` hold on other instances?"""

import pandas as pd

from ...study import Study

_MARGIN = 5.0  # points under the best agent, within which advice holds
#: The behaviours that each sentence is about, and the agent that it names.
_ADVICE = {
    "expert data: copy it": (["expert"], "bc"),
    "random data: no pessimism": (["random"], "fqi"),
    "mediocre data: BCP": (["medium-broad", "medium"], "bcp"),
    "mediocre data: a bonus": (["medium-broad", "medium"], "pevi"),
}


def _summary(runs: pd.DataFrame) -> pd.DataFrame:
    means = runs.pivot_table("score", ["task", "size", "behavior"], "agent")
    regrets, rows = means.rsub(means.max(axis=1), axis=0), []
    for advice, (behaviors, agent) in _ADVICE.items():
        if agent in regrets:
            own = regrets[agent][regrets.index.isin(behaviors, level="behavior")]
            rows.append((advice, agent, len(own), (own <= _MARGIN).sum(), own.mean(), own.max()))
    return pd.DataFrame(rows, columns=["advice", "agent", "regimes", "held", "regret", "at_worst"])


STUDY = Study(summary=_summary)
