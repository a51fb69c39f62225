"""Fitted value iteration, and the noise level that it reveals."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ....envs.types import Array
from ...policies import Clipped, GreedyPolicy, Penalised, Scores, masked
from ..bellman import BellmanEquation, Solution
from .features import LinearScores
from .regression import Regression, TabularRegression

_LEAST_NOISE = 0.1  # of the reward unit


@dataclass(frozen=True)
class FixedPoint:
    """Q = prior + φᵀθ − penalty, and its clipped maximum over actions at the support."""

    prior: float
    theta: Array
    values: Array
    backups: int


_PLAIN_SOLUTIONS: WeakKeyDictionary[Regression, Solution] = WeakKeyDictionary()


def plain_solution(regression: Regression) -> FixedPoint:
    """The fixed point with no pessimism. Most agents measure the data's noise on it."""
    if regression not in _PLAIN_SOLUTIONS:
        _PLAIN_SOLUTIONS[regression] = _solve(regression, None, 0.0)
    return _fixed_point(regression, None, _PLAIN_SOLUTIONS[regression])


def iterate(
    regression: Regression, *, prior: float | None, penalty: Array | float = 0.0
) -> FixedPoint:
    """The V that the regression of r + γ V(s′), less the `penalty`, gives back.

    The fit shrinks toward `prior`. None means the mean backup, which is neither high nor low.
    """
    return _fixed_point(regression, prior, _solve(regression, prior, penalty))


def _solve(regression: Regression, prior: float | None, penalty: Array | float) -> Solution:
    def backup(values: Array) -> Array:
        centre, theta = _fit(regression, prior, values)
        return centre + regression.q(theta)

    is_table = isinstance(regression, TabularRegression)
    equation = BellmanEquation(
        backup=backup,
        evaluate=partial(regression.evaluate, mean_prior=prior is None),
        gamma=regression.gamma,
        reward_scale=regression.reward_scale,
        penalty=penalty + regression.barred,
        bounds=(regression.v_min, regression.v_max),
        is_contraction=is_table,
    )
    values = np.full(len(regression.start), regression.typical_value)
    return equation.solve(values, sweeps=equation.sweeps_for(regression.features.size))


def _fit(regression: Regression, prior: float | None, values: Array) -> tuple[float, Array]:
    centre = regression.mean_backup(values) if prior is None else prior
    return centre, regression.fit(values, centre)


def _fixed_point(regression: Regression, prior: float | None, solution: Solution) -> FixedPoint:
    values = solution.checked().values
    return FixedPoint(*_fit(regression, prior, values), values, solution.backups)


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
    """The greedy policy of Q less β times `width`, among the allowed actions.

    It acts on the unclipped Q, since clipping would make the worst actions look alike.
    """
    fitted = LinearScores(regression.features, fixed.theta, fixed.prior)
    unclipped = fitted if width is None else Penalised(fitted, width, beta)
    return GreedyPolicy(
        regression.observation_space,
        masked(unclipped, regression.action_mask),
        q=Clipped(unclipped, regression.v_min, regression.v_max),
        tolerance=1e-8 * regression.reward_scale,
        value_estimate=regression.start_value(fixed.values),
    )
