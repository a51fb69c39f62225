"""Bellman-consistent pessimism: pessimistic at the start state only, not at every point."""

import math
from functools import partial

from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind
from ...envs.types import Array, Positive
from ..agent import Pessimism, Run
from ..mirror_descent import Critic, MirrorDescent
from ..registry import register
from ..scales import Default
from ..settings import overridden
from .base import LinearAgent
from .iteration import backup_noise
from .regression import Regression

LAM_SCALE = Default(finite=3.0, vectors=1.0)


def pessimistic_critic(regression: Regression, probs: Array, lam: float) -> Critic:
    """argmin over f of f(s₀, π) + λ E(f, π), for π given as `probs` at the support.

    E is the projected Bellman error (Bθ − b)ᵀ Λ⁻¹ (Bθ − b) / n, where b is the moment of
    r + γ V_min − V_min. With w = B⁻ᵀ φ(s₀, π), the minimiser is θ = B⁻¹ (b − n Λw / 2λ).
    """
    moment = regression.floor_moment
    weights, pressure, solve = regression.bellman_system(probs)
    push = regression.n * pressure / (2 * lam)
    unpenalised, penalty = regression.v_min + float(weights @ moment), float(weights @ push)
    return Critic(solve(moment - push), unpenalised - penalty, unpenalised - penalty / 2)


@register("bcp")
class BCP(MirrorDescent, LinearAgent):
    """Bellman-consistent pessimism (Xie et al. 2021), in its regularised form.

    The actor takes mirror-descent steps. The critic of each policy π is the f that minimises
    f(s₀, π) + λ E(f, π), for the Bellman error E, so it is pessimistic at the start state alone.

    https://arxiv.org/abs/2106.06926
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism = Pessimism("lam_scale", (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3))

    #: λ, with the objective in reward units. A smaller λ is more pessimistic.
    lam: Positive | None = None
    #: If `lam` is left out, λ is this times √(n/d) H / σ, for effective dimension d, horizon H and
    #: backup noise σ. By default it is 3 on finite tasks, and 1 on vectors.
    lam_scale: Positive | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        return super().unused_settings(kind) | overridden(self, "lam_scale", by="lam")

    def train(self, run: Run) -> Policy | Mixture:
        regression = self.regression(run)
        lam = self.lam or LAM_SCALE.resolve(self.lam_scale, run.data) * _lam_unit(regression)
        critic_of = partial(pessimistic_critic, regression, lam=lam)
        return self.climb(run, regression.features, regression.q, critic_of, lam=lam)


def _lam_unit(regression: Regression) -> float:
    precision = math.sqrt(regression.samples_per_dimension) / backup_noise(regression)
    return precision * regression.horizon
