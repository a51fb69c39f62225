"""ATAC.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any

from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import NonNegative
from ...agent import Pessimism
from ...hyperparameters import Default, Symbol
from ...neural.learners.adversarial import (
    AdversarialActorCritic,
    AdversarialAgent,
    AdversarialState,
    lagged_td_targets,
    policy_actions,
    surrogate_error,
    values_and_td_targets,
)
from ...neural.modules.losses import assert_shapes
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register

BETA = Default(finite=64.0, vectors=64.0, control=1.0)


@register("atac")
class ATAC(AdversarialAgent):
    """Adversarially trained actor-critic (Cheng et al. 2022).

    ATAC is a game in which the critic f is pessimistic about the policy's advantage over the
    behaviour policy:

        max over π of  E[f(s, π) − f(s, a)]
        where f minimises  E[f(s, π) − f(s, a)] + β ℰ(f, π)

    f(s, π) is the value of an action drawn from π(s). The Bellman error ℰ is a mixture of two
    squared TD errors, one with a target network and one with a gradient through f(s′, π).
    `surrogate_error` computes ℰ, and `atac_loss` the critic's loss. As in SAC, the actor also has
    an entropy term, whose weight is a learnt temperature.

    Departures from the paper:
        - With discrete actions the expectations over π are exact.

    References:
        Cheng, Xie, Jiang and Agarwal (2022). Adversarially Trained Actor Critic for Offline
        Reinforcement Learning. https://arxiv.org/abs/2202.02446
    """

    paper = "Cheng, Xie, Jiang and Agarwal 2022"
    pessimism_kind = "value penalty"
    pessimism = Pessimism(
        "beta",
        (4096.0, 256.0, 64.0, 16.0, 4.0, 1.0, 0.25),
        control=Pessimism("beta", (16.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.0625)),
    )
    sampled_on = ("vectors",)

    beta: Annotated[NonNegative | None, Symbol("β"), BETA] = None
    """The weight of the Bellman error. A smaller β is more pessimistic, and at 0 the actor ignores
    the rewards and imitates the behaviour policy."""

    def learner(self, data: Dataset) -> Learner[Any]:
        return ATACLearner()


def atac_loss(f_pi: Tensor, f_data: Tensor, error: Tensor, beta: Tensor) -> Tensor:
    """(E[f(s, π) − f(s, a)] + β ℰ) / max(β, 1), summed over the critics."""
    assert_shapes("KMB, KMB, KM, M", f_pi, f_data, error, beta)
    return ((f_pi - f_data).mean(dim=-1) + beta * error).sum(dim=0) / beta.clamp(min=1)


class ATACLearner(AdversarialActorCritic):
    """The training step of `ATAC`."""

    def critic_loss(
        self, state: AdversarialState, batch: Batch, settings: Settings
    ) -> tuple[AdversarialState, Tensor]:
        f_data, y, next_actions = values_and_td_targets(state, batch)
        y_lagged = lagged_td_targets(state, batch, next_actions)
        error = surrogate_error(f_data, y, y_lagged, settings.residual_weight)
        if settings.phase == "warm":
            return state, settings.beta.clamp(max=1) * error.sum(dim=0)
        states = batch.observations
        f_pi = state.critics.module(states, policy_actions(state, states, batch, 0))
        return state, atac_loss(f_pi, f_data, error, settings.beta)
