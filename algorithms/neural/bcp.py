"""Bellman-consistent pessimism with a general function class, trained by gradient descent."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ...envs.spaces import Kind
from ...envs.types import Positive
from ..agent import Pessimism, Run
from ..registry import register
from ..scales import Default, rows_per_input
from ..settings import overridden
from .adversarial import Game, GameAgent
from .modules.module import stacked
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch, Starts
from .training.trainer import Learner


def minimax_error(errors: Tensor, predicted: Tensor) -> Tensor:
    """E = L(f, f) − L(g, f) = mean[δ² − (δ − u)²], for δ = f − r − γ f(s′, π) and g = f − u.

    It is largest where u predicts δ from (s, a), and is then free of the transition's noise.
    errors δ and predicted u (K, M, B); the result (K, M).
    """
    return (predicted * (2 * errors - predicted)).mean(dim=-1)


@register("bcp-neural")
class NeuralBCP(GameAgent):
    """Bellman-consistent pessimism (Xie et al. 2021), trained by gradient descent.

    The critic descends f(s₀, π)/λ + E, and a slow actor climbs f on the batch's states.

    https://arxiv.org/abs/2106.06926
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism = Pessimism("lam_scale", (15.0, 5.0, 1.5, 0.5, 0.15, 0.05, 0.015))
    actor_share = Default(finite=1.0, vectors=0.1, control=0.001)

    #: λ, for rewards divided by the width of their range. A smaller λ is more pessimistic.
    lam: Positive | None = None
    #: If `lam` is left out, λ is this times √(n/d), for d inputs.
    lam_scale: Positive = 0.5
    #: How the Bellman error E is estimated: by the paper's minimax, or by ATAC's surrogate.
    error: Literal["minimax", "surrogate"] = "surrogate"

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind) | overridden(self, "lam_scale", by="lam")
        if self.error == "minimax":
            unused["target_rate"] = "the minimax error has no target network"
        return unused

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _NeuralBCP(self, runs, plan)


class _NeuralBCP(Game):
    def __init__(self, agent: NeuralBCP, runs: Sequence[Run], plan: Plan) -> None:
        self.minimax = agent.error == "minimax"
        super().__init__(agent, runs, plan, critics=1 if self.minimax else 2)
        lams = [agent.lam or agent.lam_scale * rows_per_input(run.data) ** 0.5 for run in runs]
        self.lam = stacked(lams, self.kit.device)
        self.starts = Starts(runs)
        if self.minimax:
            self.residual = self.kit.critics(1, "residual")
            # With momentum, or at equal rates, f and g circle each other and the fit stalls.
            rate = plan.learning_rate
            self.residual_optimiser = Optimiser(self.residual.networks, 3 * rate, momentum=0.0)
            self.critic_optimiser = Optimiser(self.critics.networks, rate, momentum=0.0)
            self.annealed = (self.critic_optimiser, self.ascent.optimiser)

    def critic_loss(self, batch: Batch) -> Tensor:
        error = self._minimax(batch) if self.minimax else self.surrogate(batch)[1]
        if self.phase == "warm":
            return error.sum(dim=0)
        starts = self.kit.states(self.starts.draw(batch.noise[..., -1]))
        start_values = self.critics(starts, self.actions_at(starts, batch, 2))
        # The class ends at V_min, so nothing is gained by going below it.
        bounded = torch.maximum(start_values, self.critics.scale.low)
        return (bounded.mean(dim=-1) / self.lam + error).sum(dim=0)

    def _minimax(self, batch: Batch) -> Tensor:
        """E at the present g, which also takes a step toward its own best."""
        values, backups, _ = self.values_and_backups(batch)
        errors = values - backups
        predicted = self.residual.outputs(batch.observations, batch.actions)
        self.residual_optimiser.descend(-minimax_error(errors.detach(), predicted)[0])
        return minimax_error(errors, predicted.detach())
