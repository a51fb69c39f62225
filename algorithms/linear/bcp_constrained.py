"""BCP's version-space algorithm: the worst start value among functions that fit the data."""

from functools import partial

from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind
from ...envs.types import NonNegative
from ..agent import Run
from ..registry import register
from ..scales import Default
from ..settings import overridden
from .actor_critic import EPS_GRID, LinearActorCritic
from .critics.closed_form import constrained_critic
from .iteration import sampling_error

EPS_SCALE = Default(finite=0.3, vectors=100.0)


@register("bcp-constrained")
class ConstrainedBCP(LinearActorCritic):
    """Bellman-consistent pessimism (Xie et al. 2021), in its version-space form.

    The critic of each policy π is the f with the lowest f(s₀, π) among those with E(f, π) ≤ ε.

    https://arxiv.org/abs/2106.06926
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism_kind = "start state"
    pessimism = EPS_GRID

    #: ε, the Bellman error that a function may have, in squared reward units.
    eps: NonNegative | None = None
    #: If `eps` is left out, ε is this times σ² d/n, which is about the error that sampling noise
    #: gives the true Q^π. By default it is 0.3 on finite tasks, and 100 on vectors.
    eps_scale: NonNegative | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        return super().unused_settings(kind) | overridden(self, "eps_scale", by="eps")

    def train(self, run: Run) -> Policy | Mixture:
        regression, eps = self.regression(run), self.eps
        if eps is None:
            eps = EPS_SCALE.resolve(self.eps_scale, run.data) * sampling_error(regression)
        prior = self.prior_value(regression)
        critic_of = partial(constrained_critic, regression, eps=eps, prior=prior)
        if self.bounded:
            critic_of = partial(self.bounded_critics(run, regression).constrained, eps=eps)
        return self.climb_on(run, regression, critic_of, eps=eps)
