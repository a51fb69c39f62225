"""Bellman-consistent pessimism: pessimistic at the start state only, not at every point."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from ...envs.policy import Mixture, Policy
from ...envs.spaces import count
from ...envs.types import Array, Count, Positive
from ..agent import Pessimism, Run
from ..policies import SoftmaxPolicy
from ..registry import register
from ..scales import Default
from .base import LinearAgent
from .iteration import backup_noise
from .regression import Regression

LAM_SCALE = Default(finite=3.0, continuous=1.0)
_GROW, _SHRINK = 1.3, 0.5


@dataclass(frozen=True)
class Critic:
    """f = V_min + φᵀθ."""

    theta: Array
    start_value: float  # f(s₀, π)
    objective: float  # f(s₀, π) + λ E(f, π)


def pessimistic_critic(regression: Regression, probs: Array, lam: float) -> Critic:
    """argmin over f of f(s₀, π) + λ E(f, π), for π given as `probs` at the support.

    E is the projected Bellman error (Bθ − b)ᵀ Λ⁻¹ (Bθ − b) / n, where b is the moment of
    r + γ V_min − V_min. With w = B⁻ᵀ φ(s₀, π), the minimiser is θ = B⁻¹ (b − n Λw / 2λ).
    """
    low = regression.v_min
    moment = regression.moment(np.full(len(probs), low), low)
    weights, pressure, solve = regression.bellman_system(probs)
    push = regression.n * pressure / (2 * lam)
    unpenalised, penalty = low + float(weights @ moment), float(weights @ push)
    return Critic(solve(moment - push), unpenalised - penalty, unpenalised - penalty / 2)


@register("bcp")
class BCP(LinearAgent):
    """Mirror descent, π ← π exp(η f), on the pessimistic critic f of the current policy.

    `lam` is λ, with the objective in reward units. Left out, it is `lam_scale` √(n/d) H / σ, for
    effective dimension d, horizon H and backup noise σ. The paper's own algorithm is
    `step_rule="theory", mixture=True`.
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism = Pessimism("lam_scale", (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3))

    lam: Positive | None = None
    lam_scale: Positive | None = None
    steps: Count = 100
    step_rule: Literal["backtracking", "theory"] = "backtracking"
    mixture: bool = False

    def train(self, run: Run) -> Policy | Mixture:
        regression = self.regression(run)
        lam = self.lam or LAM_SCALE.unless(self.lam_scale, run.data) * _lam_unit(regression)
        actions = count(run.data.action_space)
        iterates = []
        for step, (logits, critic) in enumerate(self._ascend(regression, actions, lam), start=1):
            iterates.append(_policy(regression, logits, critic))
            if step.bit_count() == 1:  # steps 1, 2, 4, …, as most of the gain comes early
                run.report(step, iterates[-1], objective=critic.objective, lam=lam)
        if step.bit_count() != 1:
            run.report(step, iterates[-1], objective=critic.objective, lam=lam)
        return Mixture(iterates) if self.mixture else iterates[-1]

    def _ascend(
        self, regression: Regression, actions: int, lam: float
    ) -> Iterator[tuple[Array, Critic]]:
        """π₁, π₂, … as the weights of their logits, each with its critic."""

        def criticise(logits: Array) -> Critic:
            return pessimistic_critic(regression, softmax(regression.q(logits), axis=1), lam)

        logits = np.zeros_like(regression.feature_sum)
        critic = criticise(logits)
        yield logits, critic
        if self.step_rule == "theory":
            value_width = regression.reward_unit / (1 - regression.gamma)
            eta = math.sqrt(math.log(actions) / (2 * self.steps)) / value_width
        else:
            eta = 1 / max(float(np.ptp(regression.q(critic.theta), axis=1).max()), 1e-12)
        for _ in range(self.steps - 1):
            proposal = logits + eta * critic.theta
            verdict = criticise(proposal)
            if self.step_rule == "backtracking":
                improved = verdict.objective >= critic.objective
                eta *= _GROW if improved else _SHRINK
                if not improved:
                    continue
            logits, critic = proposal, verdict
            yield logits, critic


def _lam_unit(regression: Regression) -> float:
    precision = math.sqrt(regression.samples_per_dimension) / backup_noise(regression)
    return precision * regression.horizon


def _policy(regression: Regression, logits: Array, critic: Critic) -> Policy:
    features, low = regression.features, regression.v_min
    policy = SoftmaxPolicy(
        regression.observation_space,
        logits=lambda observations: features.values(observations, logits),
        q=lambda observations: low + features.values(observations, critic.theta),
        sampled=True,
    )
    policy.value_estimate = critic.start_value
    return policy
