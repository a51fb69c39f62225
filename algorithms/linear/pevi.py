"""Pessimistic value iteration: a bonus is taken off the value of every state and action."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from ...envs.policy import Policy
from ...envs.types import Array, NonNegative
from ..agent import Pessimism, Run
from ..registry import register
from ..scales import Default
from .base import LinearAgent
from .iteration import backup_noise, greedy_policy, iterate, unpessimistic
from .regression import Regression

BETA_SCALE = Default(finite=1.0, vectors=1.0)


@register("pevi")
class PEVI(LinearAgent):
    """Q(s, a) = ridge regression of r + γ V(s′), minus β √(φᵀΛ⁻¹φ).

    `beta` is in reward units. Left out, it is `beta_scale` times the noise σ of a backup.
    With `bonus="variance"`, the width w becomes Bernstein's w σ(s, a)/σ + w².
    """

    paper = "Jin, Yang and Wang 2021"
    pessimism = Pessimism("beta_scale", (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0))

    beta: NonNegative | None = None
    beta_scale: NonNegative | None = None
    bonus: Literal["uniform", "variance"] = "uniform"

    def train(self, run: Run) -> Policy:
        regression = self.regression(run)
        beta = self.beta
        if beta is None:
            beta = BETA_SCALE.unless(self.beta_scale, run.data) * backup_noise(regression)
        width = regression.width_function()
        if self.bonus == "variance":
            width = self._bernstein_width(run, regression)
        fixed = iterate(
            regression, prior=regression.v_min, penalty=beta * width(regression.support)
        )
        policy = greedy_policy(regression, fixed, lambda observations: beta * width(observations))
        run.report(fixed.backups, policy, beta=beta)
        return policy

    def _bernstein_width(self, run: Run, regression: Regression) -> Callable[[Array], Array]:
        """σ(s, a)² is the regression of the squared residuals of the unpessimistic values."""
        data, features = run.data, regression.features
        plain = greedy_policy(regression, unpessimistic(regression))
        onward = plain.q_values(data.next_observations).max(axis=1) * ~data.terminals
        fitted = plain.action_values(data.observations, data.actions)
        squares = ((data.rewards + run.gamma * onward - fitted) / backup_noise(regression)) ** 2
        of_squares = self.regression(replace(run, data=replace(data, rewards=squares)))
        theta = of_squares.fit(np.zeros_like(regression.start), prior=1.0)
        plain_width = regression.width_function()

        def width(observations: Array) -> Array:
            deviation = np.sqrt(np.maximum(1 + features.values(observations, theta), 0))
            plain = plain_width(observations)
            return np.asarray(plain * deviation + plain**2)

        return width
