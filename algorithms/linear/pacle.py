"""PACLE: the critic perturbs each regression within an ellipsoid, and keeps θ in a ball."""

import math
from functools import partial

import numpy as np
from scipy.optimize import brentq

from ...envs.errors import InputError
from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind
from ...envs.types import Array, NonNegative, Positive
from ..agent import Run
from ..mirror_descent import Critic, MirrorDescent
from ..registry import register
from ..scales import Default
from ..settings import overridden
from .base import LinearAgent
from .iteration import sampling_error
from .regression import Regression
from .version_space import EPS_GRID, constrained_critic

EPS_SCALE = Default(finite=0.3, vectors=3.0)
_MOST_DENSE_FEATURES = 4096
_LOG_WEIGHTS = (-40.0, 16.0)  # of the ball against the ellipsoid's largest curvature


def cone_critic(regression: Regression, probs: Array, eps: float, max_norm: float) -> Critic:
    """argmin of f(s₀, π) over θ = Λ⁻¹Φᵀ(r + γ f(s′, π)) + ξ, with ‖ξ‖²_Λ ≤ nε and ‖θ‖ ≤ ρ.

    Where no θ meets both bounds, it is the one in the ball with the smallest ξ.
    """
    unbounded = constrained_critic(regression, probs, eps)
    if np.linalg.norm(unbounded.theta) <= max_norm:
        return unbounded
    if regression.features.size > _MOST_DENSE_FEATURES:
        raise InputError(
            f"pacle's ball binds, which it can solve for at most {_MOST_DENSE_FEATURES:,} "
            "features. Raise max_norm"
        )
    start, system, reduced = regression.bellman_matrices(probs)
    moment = regression.floor_moment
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
    value = regression.v_min + float(start @ theta)
    return Critic(theta, value, value)


@register("pacle")
class PACLE(MirrorDescent, LinearAgent):
    """The pessimistic actor-critic for learning without exploration (Zanette et al. 2021).

    The critic perturbs each regression to give the lowest start value, within an ellipsoid.

    https://arxiv.org/abs/2108.08812
    """

    paper = "Zanette, Wainwright and Brunskill 2021"
    pessimism = EPS_GRID

    #: The largest squared Σ-norm of the perturbation, in the units of `bcp-constrained`.
    eps: NonNegative | None = None
    #: If `eps` is left out, it is this times σ² d/n. By default the scale is 0.3 on finite tasks,
    #: and 3 on vectors.
    eps_scale: NonNegative | None = None
    #: The radius of the ball that holds θ. By default it is (V_max − V_min) √d, which in a linear
    #: MDP holds the θ of every policy.
    max_norm: Positive | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        return super().unused_settings(kind) | overridden(self, "eps_scale", by="eps")

    def train(self, run: Run) -> Policy | Mixture:
        regression, eps = self.regression(run), self.eps
        if eps is None:
            eps = EPS_SCALE.resolve(self.eps_scale, run.data) * sampling_error(regression)
        value_width = regression.reward_unit / (1 - run.gamma)
        max_norm = self.max_norm or value_width * math.sqrt(regression.features.size)
        critic_of = partial(cone_critic, regression, eps=eps, max_norm=max_norm)
        return self.climb(run, regression.features, regression.q, critic_of, eps=eps)
