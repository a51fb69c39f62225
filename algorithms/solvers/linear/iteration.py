"""Fitted value iteration, and the noise level that it reveals."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from ....envs.types import Array
from ...policies import Clipped, GreedyPolicy, Penalised, Scores
from .features import LinearScores
from .regression import Regression

_TOLERANCE = 1e-4  # of the reward unit
_MAX_BACKUPS = 5000
_LEAST_NOISE = 0.1  # of the reward unit


@dataclass(frozen=True)
class FixedPoint:
    """Q = prior + φᵀθ − penalty, and its clipped maximum over actions at the support."""

    prior: float
    theta: Array
    values: Array
    backups: int


_PLAIN_SOLUTIONS: WeakKeyDictionary[Regression, FixedPoint] = WeakKeyDictionary()


def plain_solution(regression: Regression) -> FixedPoint:
    """The fixed point with no pessimism. Most agents measure the data's noise on it."""
    if regression not in _PLAIN_SOLUTIONS:
        _PLAIN_SOLUTIONS[regression] = iterate(regression, prior=None)
    return _PLAIN_SOLUTIONS[regression]


def iterate(
    regression: Regression, *, prior: float | None, penalty: Array | float = 0.0
) -> FixedPoint:
    """Regress r + γ V(s′) until V settles, or until the discount has erased where it began.

    The fit shrinks toward `prior`. None means the mean backup, which is neither high nor low.
    """
    gamma, low, high = regression.gamma, regression.v_min, regression.v_max
    limit = min(_MAX_BACKUPS, 1 + math.ceil(-math.log(_TOLERANCE) / (1 - gamma)))
    values = np.full(len(regression.start), regression.typical_value)
    backups, penalty = 0, penalty + regression.barred
    while True:
        backups += 1
        centre = regression.mean_backup(values) if prior is None else prior
        theta = regression.fit(values, centre)
        before, values = (
            values,
            np.clip(centre + (regression.q(theta) - penalty).max(axis=1), low, high),
        )
        if backups == limit or np.abs(values - before).max() < _TOLERANCE * regression.reward_unit:
            return FixedPoint(centre, theta, values, backups)


def backup_noise(regression: Regression) -> float:
    """σ: the deviation of a backup of the unpessimistic values about its fit.

    It is kept above 0, which deterministic data gives however little of the task it covers.
    """
    measured = regression.residual_deviation(plain_solution(regression).values)
    return max(measured, _LEAST_NOISE * regression.reward_unit)


def sampling_error(regression: Regression) -> float:
    """σ² d/n: about the mean squared error that noise leaves in a regression."""
    return backup_noise(regression) ** 2 / regression.samples_per_dimension


def greedy_policy(
    regression: Regression, fixed: FixedPoint, width: Scores | None = None, beta: float = 0.0
) -> GreedyPolicy:
    """The greedy policy of Q less β times `width`.

    It acts on the unclipped Q, since clipping would make the worst actions look alike.
    """
    fitted = LinearScores(regression.features, fixed.theta, fixed.prior)
    unclipped = fitted if width is None else Penalised(fitted, width, beta)
    return GreedyPolicy(
        regression.observation_space,
        unclipped,
        q=Clipped(unclipped, regression.v_min, regression.v_max),
        tolerance=1e-8 * regression.reward_unit,
        value_estimate=regression.start_value(fixed.values),
    )
