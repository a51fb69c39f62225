"""The most pessimistic linear critic in a version space: the functions that fit the data."""

import math

from ...envs.types import Array
from ..agent import Pessimism
from ..mirror_descent import Critic
from .regression import Regression

EPS_GRID = Pessimism("eps_scale", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0))


def constrained_critic(regression: Regression, probs: Array, eps: float) -> Critic:
    """argmin of f(s₀, π) over E(f, π) ≤ ε, which is θ = B⁻¹ (b − √(nε) Λw / ‖w‖_Λ)."""
    moment = regression.floor_moment
    weights, pressure, solve = regression.bellman_system(probs)
    push = pressure * math.sqrt(regression.n * eps / (float(weights @ pressure) or 1.0))
    value = regression.v_min + float(weights @ (moment - push))
    return Critic(solve(moment - push), value, value)
