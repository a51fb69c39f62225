"""Pessimistic value iteration: a bonus is taken off the value of every state and action."""

from ...envs.policy import Policy
from ...envs.types import NonNegative
from ..agent import Pessimism, Run
from ..registry import register
from ..scales import Default
from .base import LinearAgent
from .iteration import backup_noise, greedy_policy, iterate

BETA_SCALE = Default(finite=1.0, continuous=1.0)


@register("pevi")
class PEVI(LinearAgent):
    """Q(s, a) = ridge regression of r + γ V(s′), minus β √(φᵀΛ⁻¹φ).

    `beta` is in reward units. Left out, it is `beta_scale` times the noise of a backup.
    """

    paper = "Jin, Yang and Wang 2021"
    pessimism = Pessimism("beta_scale", (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0))

    beta: NonNegative | None = None
    beta_scale: NonNegative | None = None

    def train(self, run: Run) -> Policy:
        regression = self.regression(run)
        beta = self.beta
        if beta is None:
            beta = BETA_SCALE.unless(self.beta_scale, run.data) * backup_noise(regression)
        width = regression.width_function()
        fixed = iterate(
            regression, prior=regression.v_min, penalty=beta * width(regression.support)
        )
        policy = greedy_policy(regression, fixed, lambda observations: beta * width(observations))
        run.report(fixed.backups, policy, beta=beta)
        return policy
