"""PACLE: the critic perturbs each regression within an ellipsoid, and keeps θ in a ball."""

import math
from functools import partial

import numpy as np
from scipy.optimize import brentq

from ....envs.errors import InputError
from ....envs.types import Array, Positive
from ...agent import Run
from ...registry import register
from ...solvers.critics.closed_form import Critic, constrained_critic
from ...solvers.linear.regression import Regression
from ...solvers.mirror_descent import CriticOracle
from .bcp_constrained import ConstrainedBCP

_MOST_DENSE_FEATURES = 4096
_LOG_WEIGHTS = (-40.0, 16.0)  # of the ball against the ellipsoid's largest curvature


def cone_critic(
    regression: Regression, probs: Array, eps: float, max_norm: float, prior: float | None = None
) -> Critic:
    """argmin of f(s₀, π) over θ = Λ⁻¹Φᵀ(r + γ f(s′, π)) + ξ, with ‖ξ‖²_Λ ≤ nε and ‖θ‖ ≤ ρ.

    Where no θ meets both bounds, it is the one in the ball with the smallest ξ.
    """
    prior = regression.v_min if prior is None else prior
    unbounded = constrained_critic(regression, probs, eps, prior)
    if np.linalg.norm(unbounded.theta) <= max_norm:
        return unbounded
    if regression.features.size > _MOST_DENSE_FEATURES:
        raise InputError(
            f"pacle's ball binds, which it can solve for at most {_MOST_DENSE_FEATURES:,} "
            "features. Raise max_norm"
        )
    start, system, reduced = regression.bellman_matrices(probs)
    moment = regression.prior_moment(prior)
    # In this basis, ‖ξ‖²_Λ − nε = Σ curvature θ² − 2 pull·θ − room.
    curvature, basis = np.linalg.eigh(system.T @ reduced)
    curvature, pull, cost = np.maximum(curvature, 0), moment @ reduced @ basis, start @ basis
    room = regression.n * eps - moment @ regression.solve(moment)

    def lowest(log_weight: float) -> Array:
        """The minimiser over one ellipsoid: the first constraint plus a weight of the second."""
        weight = curvature[-1] * math.exp(log_weight)
        centre, descent = pull / (curvature + weight), cost / (curvature + weight)
        reach = max(room + weight * max_norm**2 + pull @ centre, 0.0)
        return np.asarray(centre - descent * math.sqrt(reach / (cost @ descent)))

    def excess(log_weight: float) -> float:
        return float(np.linalg.norm(lowest(log_weight))) - max_norm

    least, most = _LOG_WEIGHTS
    if excess(least) > 0 > excess(most):
        theta = basis @ lowest(brentq(excess, least, most))
    else:  # only one of the two binds
        theta = basis @ lowest(most if excess(least) > 0 else least)
    value = prior + float(start @ theta)
    return Critic(theta, value, value)


@register("pacle")
class PACLE(ConstrainedBCP):
    """The pessimistic actor-critic for learning without exploration (Zanette et al. 2021).

    The critic perturbs each regression to give the lowest start value, within an ellipsoid.
    With linear features that is the version space of `bcp-constrained`, cut by a ball.

    https://arxiv.org/abs/2108.08812
    """

    paper = "Zanette, Wainwright and Brunskill 2021"

    #: The radius of the ball that holds θ. By default it is (V_max − V_min) √d, which in a linear
    #: MDP holds the θ of every policy.
    max_norm: Positive | None = None

    def critic_within(self, eps: float, run: Run, regression: Regression) -> CriticOracle:
        value_width = regression.reward_unit / (1 - run.gamma)
        max_norm = self.max_norm or value_width * math.sqrt(regression.features.size)
        if self.bounded:
            critics = self.bounded_critics(run, regression)
            return partial(critics.constrained, eps=eps, max_norm=max_norm)
        prior = self.prior_value(regression)
        return partial(cone_critic, regression, eps=eps, max_norm=max_norm, prior=prior)
