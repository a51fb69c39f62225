"""SAC, and SAC-N, which is pessimistic only in that it takes the least of many critics."""

from typing import Any

from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import Kind
from ....envs.types import Positive
from ...agent import Pessimism, Run
from ...registry import register
from ..modules.losses import td_loss
from ..training.config import Settings
from ..training.learner import Learner
from ..training.replay import Batch
from .base import EnsembleActorCritic, EnsembleAgent, EnsembleSize, EnsembleState, at_choices


def soft_value(values: Tensor, weights: Tensor, log_probs: Tensor, temperature: Tensor) -> Tensor:
    """E[min over critics of Q(s, a) − T log π(a | s)], for a ~ π.

    values (N, M, B, C) and their weights (M, B, C); log_probs and the result (M, B); T (M,).
    """
    return (weights * values.amin(dim=0)).sum(dim=-1) - temperature[:, None] * log_probs


def gradient_similarity(gradients: Tensor) -> Tensor:
    """EDAC's mean Σ cos(∇Qᵢ, ∇Qⱼ) / (N − 1), over all i ≠ j. From (N, M, B, d) to (M,)."""
    units = gradients / (gradients.square().sum(dim=-1, keepdim=True) + 1e-20).sqrt()
    pairs = units.sum(dim=0).square() - units.square().sum(dim=0)
    return pairs.sum(dim=-1).mean(dim=-1) / (len(gradients) - 1)


class _SoftActorCritic(EnsembleActorCritic):
    def critic_loss(
        self, state: EnsembleState, batch: Batch, settings: Settings, noise: Tensor
    ) -> Tensor:
        (actor, critics), logged = state, (batch.observations, batch.actions)
        next_actions, log_probs = actor.frozen.sample(batch.next_observations, noise[:, :, 0])
        choices = at_choices(critics.target, batch.next_observations, next_actions)
        targets = batch.td_target(soft_value(*choices, log_probs, actor.temperature.value))
        loss = td_loss(critics.module(*logged), targets)
        if settings.diversity is None or not batch.actions.is_floating_point():
            return loss
        similarity = gradient_similarity(critics.module.action_gradients(*logged))
        return loss + similarity.mul(settings.diversity)


@register("sac")
class SAC(EnsembleAgent):
    """Soft actor-critic (Haarnoja et al. 2018) on a fixed log, the control with no pessimism.

    https://arxiv.org/abs/1812.05905
    """

    paper = "Haarnoja et al. 2018"
    pessimism_kind = "none"

    def learner(self, data: Dataset) -> Learner[Any]:
        return _SoftActorCritic()

    def settings_for(self, run: Run) -> dict[str, Any]:
        return super().settings_for(run) | {"critics": 2, "diversity": None}


@register("sac-n")
class SACN(EnsembleAgent):
    """SAC-N and, with `diversity`, EDAC (An et al. 2021): SAC with the least of N critics.

    https://arxiv.org/abs/2110.01548
    """

    paper = "An, Moon, Kim and Song 2021"
    pessimism_kind = "ensemble"
    pessimism = Pessimism("critics", (2, 3, 5, 10, 20, 35, 50))

    #: N. More critics are more pessimistic, and two are `sac`.
    critics: EnsembleSize = 10
    #: EDAC's η, the weight of a penalty on critics whose slopes in the action agree.
    diversity: Positive | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        slopeless = {} if kind == "control" else {"diversity": "the actions are discrete"}
        return super().unused_settings(kind) | slopeless

    def learner(self, data: Dataset) -> Learner[Any]:
        return _SoftActorCritic()
