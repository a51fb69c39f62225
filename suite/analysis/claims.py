"""The verdicts on the studies' claims."""

from collections.abc import Mapping

import pandas as pd

from ..study import study_named

_COLUMNS = ["claim", "predicted", "measured", "ci_low", "ci_high", "verdict", "study"]


def claims_table(studies: Mapping[str, pd.DataFrame], audit: pd.DataFrame | None) -> pd.DataFrame:
    """In the order of the numbers that claims begin with. Without runs there is no `audit`."""
    claims = [(c, name) for name, rows in studies.items() for c in study_named(name).claims(rows)]
    for name in studies:
        if audit is not None and (judge := study_named(name).audit_claims):
            claims += [(claim, "audit") for claim in judge(audit)]
    claims.sort(key=lambda found: found[0].text.partition(".")[0])
    rows = [(c.text, f"{c.side} {c.bound:.3g}", *c.measured, c.verdict, at) for c, at in claims]
    return pd.DataFrame(rows, columns=_COLUMNS)
