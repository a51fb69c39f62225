"""BCP's version-space algorithm: the worst start value among functions that fit the data."""

import math
from functools import partial

from ...envs.policy import Mixture, Policy
from ...envs.types import Array, NonNegative
from ..agent import Pessimism, Run
from ..mirror_descent import Critic, MirrorDescent
from ..registry import register
from ..scales import Default
from .base import LinearAgent
from .iteration import sampling_error
from .regression import Regression

EPS_SCALE = Default(finite=0.3, vectors=3.0)
EPS_GRID = Pessimism("eps_scale", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0))


def constrained_critic(regression: Regression, probs: Array, eps: float) -> Critic:
    """argmin of f(s₀, π) over E(f, π) ≤ ε, which is θ = B⁻¹ (b − √(nε) Λw / ‖w‖_Λ)."""
    moment = regression.floor_moment
    weights, pressure, solve = regression.bellman_system(probs)
    push = pressure * math.sqrt(regression.n * eps / (float(weights @ pressure) or 1.0))
    value = regression.v_min + float(weights @ (moment - push))
    return Critic(solve(moment - push), value, value)


@register("bcp-constrained")
class ConstrainedBCP(MirrorDescent, LinearAgent):
    """`eps` is ε, in squared reward units. Left out, it is `eps_scale` σ² d/n.

    σ² d/n is about the Bellman error that sampling noise gives the true Q^π.
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism = EPS_GRID

    eps: NonNegative | None = None
    eps_scale: NonNegative | None = None

    def train(self, run: Run) -> Policy | Mixture:
        regression, eps = self.regression(run), self.eps
        if eps is None:
            eps = EPS_SCALE.unless(self.eps_scale, run.data) * sampling_error(regression)
        criticise = partial(constrained_critic, regression, eps=eps)
        return self.climb(run, regression.features, regression.q, criticise, eps=eps)
