"""Critics over an unbounded linear class, f = prior + φᵀθ.

E is the projected Bellman error (Bθ − b)ᵀ Λ⁻¹ (Bθ − b) / n, where b is the moment of
r + γ prior − prior. π is given as `probs` at the support, and w = B⁻ᵀ φ(s₀, π).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ....envs.types import Array
from ..linear.regression import Regression


@dataclass(frozen=True)
class Critic:
    """f = prior + φᵀθ."""

    theta: Array
    start_value: float  # f(s₀, π)
    objective: float  # what the critic minimised, and the actor climbs
    converged: bool = True


class Fit(NamedTuple):
    """argmin of κ f(s₀, π) + ½ n E(f, π) + ½ μ ‖θ‖², to which every bounded critic reduces."""

    theta: Array
    start_value: float  # f(s₀, π)
    error: float  # E(f, π)
    converged: bool = True


def pessimistic_critic(regression: Regression, probs: Array, lam: float, prior: float) -> Critic:
    """argmin of f(s₀, π) + λ E(f, π), which is θ = B⁻¹ (b − n Λw / 2λ)."""
    moment = regression.prior_moment(prior)
    weights, pressure, solve = regression.bellman_system(probs)
    push = regression.n * pressure / (2 * lam)
    unpenalised, penalty = prior + float(weights @ moment), float(weights @ push)
    return Critic(solve(moment - push), unpenalised - penalty, unpenalised - penalty / 2)


def constrained_critic(regression: Regression, probs: Array, eps: float, prior: float) -> Critic:
    """argmin of f(s₀, π) over E(f, π) ≤ ε, which is θ = B⁻¹ (b − √(nε) Λw / ‖w‖_Λ)."""
    moment = regression.prior_moment(prior)
    weights, pressure, solve = regression.bellman_system(probs)
    push = pressure * math.sqrt(regression.n * eps / (float(weights @ pressure) or 1.0))
    value = prior + float(weights @ (moment - push))
    return Critic(solve(moment - push), value, value)
