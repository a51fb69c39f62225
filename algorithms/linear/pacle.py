"""PACLE: the critic perturbs each regression within an ellipsoid, and keeps θ in a ball."""

import math
from functools import partial

from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind
from ...envs.types import NonNegative, Positive
from ..agent import Run
from ..registry import register
from ..scales import Default
from ..settings import overridden
from .actor_critic import EPS_GRID, LinearActorCritic
from .critics.closed_form import cone_critic
from .iteration import sampling_error

EPS_SCALE = Default(finite=0.3, vectors=100.0)


@register("pacle")
class PACLE(LinearActorCritic):
    """The pessimistic actor-critic for learning without exploration (Zanette et al. 2021).

    The critic perturbs each regression to give the lowest start value, within an ellipsoid.

    https://arxiv.org/abs/2108.08812
    """

    paper = "Zanette, Wainwright and Brunskill 2021"
    pessimism_kind = "start state"
    pessimism = EPS_GRID

    #: The largest squared Σ-norm of the perturbation, in the units of `bcp-constrained`.
    eps: NonNegative | None = None
    #: If `eps` is left out, it is this times σ² d/n. By default the scale is 0.3 on finite tasks,
    #: and 100 on vectors.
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
        prior = self.prior_value(regression)
        critic_of = partial(cone_critic, regression, eps=eps, max_norm=max_norm, prior=prior)
        if self.bounded:
            bounded = self.bounded_critics(run, regression)
            critic_of = partial(bounded.constrained, eps=eps, max_norm=max_norm)
        return self.climb_on(run, regression, critic_of, eps=eps)
