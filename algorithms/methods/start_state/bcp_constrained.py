"""BCP's version-space algorithm: the worst start value among functions that fit the data."""

import math
from functools import partial
from typing import Annotated

from ....envs.policy import Mixture, Policy
from ....envs.spaces import Kind
from ....envs.types import NonNegative
from ...agent import Pessimism, Run
from ...registry import register
from ...scales import Default
from ...settings import overridden
from ...solvers.actor_critic import LinearActorCritic
from ...solvers.linear.iteration import sampling_error
from ...solvers.linear.regression import Regression

EPS_SCALE = Default(finite=0.3, vectors=100.0)


@register("bcp-constrained")
class ConstrainedBCP(LinearActorCritic):
    """Bellman-consistent pessimism (Xie et al. 2021), in its version-space form.

    The critic of each policy π is the f with the lowest f(s₀, π) among those with E(f, π) ≤ ε.

    https://arxiv.org/abs/2106.06926
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism_kind = "start state"
    pessimism = Pessimism(
        "eps_scale",
        (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0),
        vectors=Pessimism("eps_scale", (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)),
    )

    #: ε, the Bellman error that a function may have, in squared reward units.
    eps: NonNegative | None = None
    #: If `eps` is left out, ε is this times σ² d/n, which is about the error that sampling noise
    #: gives the true Q^π.
    eps_scale: Annotated[NonNegative | None, EPS_SCALE] = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        return super().unused_settings(kind) | overridden(self, "eps_scale", by="eps")

    def train(self, run: Run) -> Policy | Mixture:
        regression, eps = self.regression(run), self.eps
        if eps is None:
            eps = EPS_SCALE.resolve(self.eps_scale, run.data) * sampling_error(regression)
        critics, radius = self.critics_for(run, regression), self.radius(regression)
        critic_of = partial(critics.constrained, eps=eps, max_norm=radius)
        return self.climb_on(run, regression, critic_of, eps=eps)

    def radius(self, regression: Regression) -> float:
        """The largest ‖θ‖ in the class."""
        return math.inf
