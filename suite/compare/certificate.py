"""Bounds on a policy's value, and on its gain over the behaviour."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..estimators.evidence import Assessment, Evidence, Mean
from ..estimators.horizon import is_one_step, value_limits
from ..estimators.terms import Series, Terms
from .betting import lower_bound

#: The chance that any of a comparison's bounds on a gain is false. The candidates share it out.
ALPHA = 0.05
#: Weights fall short if their mean is this many standard errors, and this share, under 1.
_ERRORS, _ROUNDING, _MODEL_ERROR = 3.0, 0.02, 0.2


@dataclass(frozen=True)
class Certificate:
    least_value: float | None = None
    least_gain: float | None = None
    #: The largest importance weight, which the bounds take to be the largest possible.
    heaviest: float = np.nan
    #: Why there are no bounds, and what would mend that.
    caveat: str = ""

    @property
    def shows_gain(self) -> bool:
        return self.least_gain is not None and self.least_gain > 0


def certify(evidence: Evidence, terms: Terms, found: Assessment, alpha: float) -> Certificate:
    """Each bound is false with a chance of at most `alpha`, if the log is as assumed."""
    weight, is_exact = Mean.of(terms.weight), is_one_step(evidence.data)
    room = _ERRORS * weight.standard_error + (_ROUNDING if is_exact else _MODEL_ERROR)
    if weight.value < 1 - room:
        return Certificate(
            caveat="the importance weights don't add up as they must. Either the propensities are "
            "not those of the logged actions, or the log seldom or never takes this policy's"
        )

    def least(series: Series) -> float:
        doubted = series.terms - terms.doubt
        worst = series.worst if is_exact else series.worst - np.max(terms.doubt)
        bound = lower_bound(doubted, worst, float(np.ptp(evidence.data.reward_range)), alpha)
        if not np.any(terms.delayed):
            return bound
        # The model may have blurred an effect, so the noisier estimate that wouldn't must agree.
        followed = Mean.of(doubted + terms.delayed)
        return min(bound, followed.value + float(ndtri(alpha)) * followed.standard_error)

    value, gain = least(terms.value), least(terms.gain)
    low, high = value_limits(evidence.data, evidence.gamma)
    value = float(np.clip(min(value, found.value.value), low, high))
    return Certificate(value, gain, float(terms.row_weights.max()))
