"""The bounded critic on dense features: f is clipped, as value iteration clips its backups."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ....envs.types import Array
from ..linear.dense_regression import DenseRegression
from .closed_form import Fit

#: The width of the clip's rounded corners, in value ranges.
CORNER = 0.01
_MOST_STEPS, _MOST_HALVINGS = 30, 25


class _Point(NamedTuple):
    theta: Array
    q: Array  # φᵀθ at the support
    start_value: float  # less the prior
    residual: Array  # Λ⁻¹(Λθ − the moment of the backups)
    error: float  # n E
    objective: float


class DenseSolver:
    """f(s₀, π) and the backups' f(s′, π) use clip(prior + φᵀθ), and E compares φᵀθ with their fit.

    Holding φᵀθ itself within the range would bend the whole fit to keep a few pairs inside. The
    price is a problem that is not convex, of which Gauss–Newton steps find a local minimum.
    """

    def __init__(
        self,
        regression: DenseRegression,
        prior: float,
        ends: tuple[float, float],
        least_gain: float,
    ) -> None:
        """It stops once a step would gain less than `least_gain` value ranges."""
        self._least_gain = least_gain
        self._regression, self._prior = regression, prior
        self._low, self._high = ends[0] - prior, ends[1] - prior
        self._corner = CORNER * regression.width or 1.0
        self._moment = regression.prior_moment(prior)
        self._theta = regression.fit(
            np.full(len(regression.start), regression.typical_value), prior
        )

    def __call__(self, probs: Array, kappa: float, mu: float = 0.0) -> Fit:
        """For the policy with `probs` at the support. It starts from the last solution."""
        regression = self._regression
        point = self._point(self._theta, regression.q(self._theta), probs, kappa, mu)
        noise = 1e-12 * regression.n * regression.reward_unit**2
        enough = self._least_gain * kappa * regression.width + noise
        for _ in range(_MOST_STEPS):
            direction, slope = self._newton_direction(point, probs, kappa, mu)
            change, before = regression.q(direction), point
            for share in 0.5 ** np.arange(_MOST_HALVINGS):
                moved = before.theta + share * direction, before.q + share * change
                trial = self._point(*moved, probs, kappa, mu)
                if trial.objective <= before.objective + 1e-4 * share * slope:
                    point = trial
                    break
            if converged := point is before or -slope <= enough:
                break
        self._theta = point.theta
        start_value = self._prior + point.start_value
        return Fit(point.theta, start_value, point.error / regression.n, converged)

    def _point(self, theta: Array, q: Array, probs: Array, kappa: float, mu: float) -> _Point:
        regression, (under, over) = self._regression, self._into_corners(q)
        rounding = over - under - (over**2 - under**2) / (2 * self._corner)
        values = (probs * (q.clip(self._low, self._high) + rounding)).sum(axis=1)
        gap = regression.gram @ theta - self._moment - regression.gamma * regression.flow(values)
        residual, start = regression.solve(gap), float(regression.start @ values)
        error = float(gap @ residual)
        objective = kappa * start + (error + mu * float(theta @ theta)) / 2
        return _Point(theta, q, start, residual, error, objective)

    def _newton_direction(
        self, point: _Point, probs: Array, kappa: float, mu: float
    ) -> tuple[Array, float]:
        """The step, and the objective's slope along it."""
        regression, (under, over) = self._regression, self._into_corners(point.q)
        slopes = 1 - (under + over) / self._corner
        start, onward = regression.expected_features(probs * slopes)
        system = regression.gram - regression.gamma * onward
        gradient = kappa * start + point.residual @ system + mu * point.theta
        # A corner that pessimism presses a value into holds it there, like a spring.
        flows = kappa * regression.start - regression.gamma * regression.inflow(point.residual)
        bends = np.sign(under - over) * (slopes > 0) / self._corner
        curvature = regression.second_moment((flows[:, None] * probs * bends).clip(min=0))
        hessian = system.T @ (regression.inverse @ system) + curvature + mu * np.eye(len(start))
        direction = -linalg.lu_solve(linalg.lu_factor(hessian), gradient)
        return direction, float(gradient @ direction)

    def _into_corners(self, q: Array) -> tuple[Array, Array]:
        """How far each value is into the lower and the upper corner. Both lie past the range."""
        return (self._low - q).clip(0, self._corner), (q - self._high).clip(0, self._corner)
