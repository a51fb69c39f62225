"""Critics over the paper's class of functions, whose values lie between V_min and V_max."""

import math

import numpy as np
from scipy.optimize import brentq

from ....envs.types import Array
from ..linear.dense_regression import DenseRegression
from ..linear.regression import Regression, TabularRegression
from .bounded_dense import DenseSolver
from .bounded_table import TableSolver
from .closed_form import Critic, Fit, constrained_critic, pessimistic_critic

#: How near E must come to ε, in logarithms, and the gain at which a dense solve stops, in value
#: ranges: when solving closely, and roughly.
_CLOSE, _ROUGH = (1e-3, 1e-5), (5e-2, 1e-3)
_MOST_TRIALS = 25
_LOG_BALL_WEIGHTS = (-25.0, 25.0)


class BoundedCritics:
    """The critics of one run. Where no bound binds, each is the closed form's."""

    def __init__(
        self, regression: Regression, prior: float, *, roughly: bool = False, bounded: bool = True
    ) -> None:
        ends = (regression.v_min, regression.v_max) if bounded else (-math.inf, math.inf)
        (self._low, self._high), self._bounded = ends, bounded
        self._tolerance, least_gain = _ROUGH if roughly else _CLOSE
        self._regression, self._prior = regression, prior
        self._solve: TableSolver | DenseSolver
        if isinstance(regression, TabularRegression):
            self._solve = TableSolver(regression, prior, ends)
        else:
            assert isinstance(regression, DenseRegression)
            self._solve = DenseSolver(regression, prior, ends, least_gain)
        #: The κ at which the last search met its ε.
        self._kappa: float | None = None

    def regularised(self, probs: Array, lam: float) -> Critic:
        """argmin of f(s₀, π) + λ E(f, π)."""
        # Only a dense solve might find another minimum.
        if isinstance(self._solve, DenseSolver) or not self._bounded:
            closed = pessimistic_critic(self._regression, probs, lam, self._prior)
            if self._is_inside(closed):
                return closed
        fit = self._solve(probs, self._regression.n / (2 * lam))
        return self._critic(fit, fit.start_value + lam * fit.error)

    def constrained(self, probs: Array, eps: float, max_norm: float = math.inf) -> Critic:
        """argmin of f(s₀, π) over E(f, π) ≤ ε and ‖θ‖ ≤ `max_norm`.

        Where no function meets both, it is the one in the ball with the least error.
        """
        closed = constrained_critic(self._regression, probs, eps, self._prior)
        critic = closed if self._is_inside(closed) else self._at_error(probs, eps, 0.0)
        if np.linalg.norm(critic.theta) <= max_norm:
            return critic

        def excess(log_weight: float) -> float:
            theta = self._at_error(probs, eps, math.exp(log_weight)).theta
            return float(np.linalg.norm(theta)) - max_norm

        least, most = _LOG_BALL_WEIGHTS
        if excess(least) > 0 > excess(most):
            return self._at_error(probs, eps, math.exp(brentq(excess, least, most, xtol=1e-4)))
        return self._at_error(probs, eps, math.exp(most if excess(least) > 0 else least))

    def _at_error(self, probs: Array, eps: float, mu: float) -> Critic:
        """The penalised solution whose E is ε, or the first one within ε that is at V_min."""
        regression = self._regression
        if eps == 0:
            fit = self._solve(probs, 0.0, mu)
            return self._critic(fit, fit.start_value)
        unit = regression.n * math.sqrt(eps) / regression.horizon  # κ, were the data on-policy
        floor = self._low + 1e-9 * regression.width
        kappa, lower, upper, slope = self._kappa or unit / 10, 0.0, math.inf, 2.0
        last: tuple[float, float] | None = None
        within: Fit | None = None
        for _ in range(_MOST_TRIALS):
            fit, self._kappa = self._solve(probs, kappa, mu), kappa
            shortfall = math.log(eps / max(fit.error, 1e-12 * eps))
            if shortfall >= 0 and fit.start_value <= floor:
                return self._critic(fit, regression.v_min)
            lower, upper = (kappa, upper) if shortfall > 0 else (lower, kappa)
            if abs(shortfall) < self._tolerance or not 1e-9 < kappa / unit < 1e9:
                break
            within = fit if shortfall > 0 else within
            if within and upper < lower * (1 + self._tolerance / 4):
                # E jumps past ε here, from one local minimum to another.
                return self._critic(within, within.start_value)
            if last:  # a secant step in logarithms. With no bound, E grows as κ²
                slope = min(max((last[1] - shortfall) / math.log(kappa / last[0]), 0.02), 4.0)
            last = kappa, shortfall
            kappa *= math.exp(min(max(shortfall / slope, -4.0), 4.0))
            kappa = kappa if lower < kappa < upper else math.sqrt(lower * upper)
        else:
            fit = fit._replace(converged=False)
        if abs(shortfall) >= self._tolerance:
            self._kappa = None
            return self._critic(fit, fit.start_value)
        # The multiplier's term removes what the search's tolerance would add to the objective.
        return self._critic(fit, fit.start_value + regression.n * (fit.error - eps) / (2 * kappa))

    def _is_inside(self, critic: Critic) -> bool:
        values = self._prior + self._regression.q(critic.theta)
        return bool(self._low <= values.min() and values.max() <= self._high)

    def _critic(self, fit: Fit, objective: float) -> Critic:
        start_value = min(max(fit.start_value, self._low), self._high)
        return Critic(fit.theta, start_value, objective, fit.converged)
