"""A lower bound on a mean that holds in any finite sample (Waudby-Smith and Ramdas 2024).

https://arxiv.org/abs/2010.09686

To test a mean m, bet a share of one's wealth that each term will exceed m. If the mean is m or less
the game is at best fair, so wealth grows 1/α-fold with a chance of at most α. No bet may risk ruin
on the worst possible term, which is how outcomes that the sample lacks are allowed for.
"""

import math

import numpy as np
from scipy.optimize import brentq

from ...envs.types import Array

_MOST_AT_RISK = 0.9  # of the wealth, on the worst term


def lower_bound(terms: Array, worst: Array | float, span: float, alpha: float) -> float:
    """The highest mean that the terms refute, which is above the true one with a chance under α.

    The terms come in a random order. Each is at least its `worst`, which was known before it.
    `span` is a first guess at their spread, such as the width of the reward range.
    """
    lowest, highest, goal = float(np.min(worst)), float(terms.max()), -math.log(alpha)
    if highest <= lowest:
        return lowest
    # A bet depends on earlier terms alone, whose variance is taken as if one were extreme.
    seen = np.arange(1, len(terms) + 1)
    squares = (terms - terms.cumsum() / seen) ** 2
    variances = (squares.cumsum() + max(terms[0] - np.ravel(worst)[0], span) ** 2) / seen
    tiny = 1e-12 * (highest - lowest)
    bets = np.append(0, np.sqrt(2 * goal / (len(terms) * (variances[:-1] + tiny**2))))

    def surplus(mean: float) -> float:
        safe = _MOST_AT_RISK / np.maximum(mean - worst, tiny)
        gains = np.minimum(bets, safe) * (terms - mean)
        return float(np.log1p(gains.clip(min=-_MOST_AT_RISK)).sum()) - goal

    return brentq(surplus, lowest, highest, xtol=1e4 * tiny) if surplus(lowest) > 0 else lowest
