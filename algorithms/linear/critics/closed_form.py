"""Critics over an unbounded linear class, f = prior + φᵀθ, where the prior is by default V_min.

E is the projected Bellman error (Bθ − b)ᵀ Λ⁻¹ (Bθ − b) / n, where b is the moment of
r + γ prior − prior. π is given as `probs` at the support, and w = B⁻ᵀ φ(s₀, π).
"""

import math

import numpy as np
from scipy.optimize import brentq

from ....envs.errors import InputError
from ....envs.types import Array
from ...mirror_descent import Critic
from ..regression import Regression

_MOST_DENSE_FEATURES = 4096
_LOG_WEIGHTS = (-40.0, 16.0)  # of the ball against the ellipsoid's largest curvature


def pessimistic_critic(
    regression: Regression, probs: Array, lam: float, prior: float | None = None
) -> Critic:
    """argmin of f(s₀, π) + λ E(f, π), which is θ = B⁻¹ (b − n Λw / 2λ)."""
    prior = regression.v_min if prior is None else prior
    moment = regression.prior_moment(prior)
    weights, pressure, solve = regression.bellman_system(probs)
    push = regression.n * pressure / (2 * lam)
    unpenalised, penalty = prior + float(weights @ moment), float(weights @ push)
    return Critic(solve(moment - push), unpenalised - penalty, unpenalised - penalty / 2)


def constrained_critic(
    regression: Regression, probs: Array, eps: float, prior: float | None = None
) -> Critic:
    """argmin of f(s₀, π) over E(f, π) ≤ ε, which is θ = B⁻¹ (b − √(nε) Λw / ‖w‖_Λ)."""
    prior = regression.v_min if prior is None else prior
    moment = regression.prior_moment(prior)
    weights, pressure, solve = regression.bellman_system(probs)
    push = pressure * math.sqrt(regression.n * eps / (float(weights @ pressure) or 1.0))
    value = prior + float(weights @ (moment - push))
    return Critic(solve(moment - push), value, value)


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
