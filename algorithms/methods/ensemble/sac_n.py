"""SAC-N and EDAC: SAC, made pessimistic by taking the least of many critics."""

from typing import Annotated, Any

from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import Kind
from ....envs.types import Positive
from ...agent import Pessimism, Run
from ...neural.learners.ensemble import EnsembleAgent, EnsembleSize, EnsembleState
from ...neural.model.unlogged import with_logged_actions
from ...neural.modules.actors import StochasticActor
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...neural.training.stack import Stack
from ...registry import register
from ...scales import Default
from ..baselines.sac import SoftActorCritic

CRITICS = Default(finite=10, vectors=10, control=20)


def gradient_similarity(gradients: Tensor) -> Tensor:
    """EDAC's mean Σ cos(∇Qᵢ, ∇Qⱼ) / (N − 1), over all i ≠ j. From (N, M, B, d) to (M,)."""
    units = gradients / (gradients.square().sum(dim=-1, keepdim=True) + 1e-20).sqrt()
    pairs = units.sum(dim=0).square() - units.square().sum(dim=0)
    return pairs.sum(dim=-1).mean(dim=-1) / (len(gradients) - 1)


class _SACN(SoftActorCritic):
    def first_actor(self, stack: Stack) -> StochasticActor:
        return with_logged_actions(super().first_actor(stack), stack)

    def critic_loss(
        self, state: EnsembleState, batch: Batch, settings: Settings, noise: Tensor
    ) -> Tensor:
        loss = super().critic_loss(state, batch, settings, noise)
        if settings.diversity is None or not batch.actions.is_floating_point():
            return loss
        gradients = state.critics.module.action_gradients(batch.observations, batch.actions)
        return loss + gradient_similarity(gradients).mul(settings.diversity)


@register("sac-n")
class SACN(EnsembleAgent):
    """SAC-N and, with `diversity`, EDAC (An et al. 2021): SAC with the least of N critics.

    https://arxiv.org/abs/2110.01548
    """

    paper = "An, Moon, Kim and Song 2021"
    pessimism_kind = "ensemble"
    pessimism = Pessimism("critics", (2, 3, 5, 10, 20, 35, 50))

    #: N. More critics are more pessimistic, and two are `sac`.
    critics: Annotated[EnsembleSize | None, CRITICS] = None
    #: EDAC's η, the weight of a penalty on critics whose slopes in the action agree.
    diversity: Positive | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        slopeless = {} if kind == "control" else {"diversity": "the actions are discrete"}
        return super().unused_settings(kind) | slopeless

    def learner(self, data: Dataset) -> Learner[Any]:
        return _SACN()

    def settings_for(self, run: Run) -> dict[str, Any]:
        return super().settings_for(run) | {"critics": self.actions_a_row(run.data)}

    def actions_a_row(self, data: Dataset) -> int:
        return int(CRITICS.resolve(self.critics, data))
