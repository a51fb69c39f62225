"""COMBO, which applies CQL in a learnt model.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any

import torch
from gymnasium.spaces import Box
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import NonNegative
from ...agent import Pessimism
from ...hyperparameters import CONTINUOUS_ACTIONS_ONLY, Default, Symbol
from ...neural.learners.conservative import (
    PenaltyTemperature,
    Samples,
    penalty_temperature,
    q_at_data_and_samples,
    sample_proposals,
    sampled_logsumexp,
)
from ...neural.learners.in_model import (
    InModelState,
    ModelBasedAgent,
    RealShare,
    SoftActorCriticInModel,
)
from ...neural.learners.soft import LowTargetEntropy, low_target_entropy
from ...neural.modules.critics import DiscreteCritics, at_actions
from ...neural.modules.losses import assert_shapes, td_loss
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...neural.training.stack import Stack
from ...registry import register
from ...run import Run

_RANGE_PER_UNIT = 10


@register("combo")
class COMBO(ModelBasedAgent):
    """Conservative offline model-based policy optimisation (Yu et al. 2021).

    COMBO trains a soft actor-critic in a learnt model, and needs no estimate of the model's
    uncertainty. It lowers Q on a mixture of real and model-generated transitions, and raises it on
    the dataset. (The paper's other option lowers Q on model-generated transitions alone.) Each
    critic minimises `combo_loss`:

        E_mix[(Q(s, a) − y)²] + β (E_mix[log Σ_b exp Q(s, b)] − E_data[Q(s, a)])

    Here y is the TD target. With continuous actions the sum is estimated by importance sampling, as
    in CQL.

    Departures from the paper:
        - With continuous actions, one log-sum-exp covers all of a state's sampled actions. The
          OfflineRL-Kit library splits them into groups, and averages the groups' log-sum-exps.
        - As in `cql`, the target entropy with continuous actions is −2d, and not −d, and the
          log-sum-exp has a temperature.
        - With continuous actions and no `reward_scale`, β is `alpha` × max(1, R/10), for the width
          R of the rescaled reward range. The rollouts contain the policy's own actions, so there
          the penalty lowers a reward by only about β. A wrong model can raise it by up to R.

    References:
        Yu et al. (2021). COMBO: Conservative Offline Model-Based Policy Optimization.
        https://arxiv.org/abs/2102.08363
    """

    paper = "Yu et al. 2021"
    pessimism_kind = "model"
    pessimism = Pessimism(
        "alpha",
        (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
        control=Pessimism("alpha", (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)),
    )
    is_costly = True

    alpha: Annotated[NonNegative | None, Symbol("β"), Default(vectors=1.0)] = None
    """The weight of the conservative penalty, for rewards that are scaled as `reward_scale` says.
    With continuous actions it is raised if their range is wide. A larger β is more pessimistic. It
    is named `alpha` to match `cql`."""
    samples: Annotated[Samples, CONTINUOUS_ACTIONS_ONLY] = 10
    penalty_temperature: Annotated[PenaltyTemperature, CONTINUOUS_ACTIONS_ONLY] = None
    real_share: RealShare = 0.5
    target_entropy: LowTargetEntropy = None

    def learner(self, data: Dataset) -> Learner[Any]:
        return COMBOLearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings, factor = super().settings_for(run), 1.0
        if run.kind == "control" and self.reward_scale is None:
            factor = max(1.0, settings["reward_span"] / _RANGE_PER_UNIT)
        return settings | {
            "beta": settings["alpha"] * factor,
            "target_entropy": low_target_entropy(run, self.target_entropy),
            "penalty_temperature": penalty_temperature(self.penalty_temperature, self.reward_scale),
        }

    def actions_per_transition(self, data: Dataset) -> int:
        return 2 + 3 * self.samples * isinstance(data.action_space, Box)


def combo_loss(q: Tensor, y: Tensor, logsumexp_q: Tensor, q_data: Tensor, beta: Tensor) -> Tensor:
    """The critics' losses, summed. Only `q_data` is on the dataset, and the rest on the mixture."""
    assert_shapes("KMB, MB, KMB, KMB, M", q, y, logsumexp_q, q_data, beta)
    return td_loss(q, y) + beta * (logsumexp_q - q_data).mean(dim=-1).sum(dim=0)


class COMBOLearner(SoftActorCriticInModel):
    """The training step of `COMBO`."""

    def own_noise_width(self, stack: Stack) -> int:
        return 0 if stack.discrete else int(3 * stack.settings.samples) * stack.action_width

    def critic_loss(
        self,
        state: InModelState,
        real: Batch,
        mixture: Batch,
        targets: Tensor,
        settings: Settings,
    ) -> Tensor:
        critics = state.critics.module
        if isinstance(critics, DiscreteCritics):
            q_all = critics.of_every_action(mixture.observations)
            q, logsumexp_q = at_actions(q_all, mixture.actions), q_all.logsumexp(dim=-1)
        else:
            noise = torch.unflatten(mixture.noise, -1, (-1, mixture.actions.shape[-1]))
            a_sampled, log_p = sample_proposals(state.actor.frozen, mixture, noise)
            q, q_sampled = q_at_data_and_samples(critics, mixture, a_sampled)
            logsumexp_q = sampled_logsumexp(q_sampled, log_p, settings.penalty_temperature)
        q_data = critics(real.observations, real.actions)
        return combo_loss(q, targets, logsumexp_q, q_data, settings.beta)
