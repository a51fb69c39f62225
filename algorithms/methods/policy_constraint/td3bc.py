"""TD3+BC.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any

from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import NonNegative
from ...agent import Pessimism
from ...hyperparameters import Symbol, unless_given
from ...neural.learners.delayed import DelayedActorCritic, DelayedAgent, mean_abs_q
from ...neural.modules.critics import Critics
from ...neural.modules.losses import action_mse, assert_shapes
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register


@register("td3bc")
class TD3BC(DelayedAgent):
    """TD3 with behaviour cloning (Fujimoto and Gu 2021).

    The critics are those of TD3. The deterministic actor maximises

        E[λ Q₁(s, π(s)) − (π(s) − a)²]

    The squared error is averaged over the coordinates of an action. `td3bc_actor_loss` computes the
    objective.

    Departures from the paper:
        - The paper's λ is α / E|Q₁(s, π(s))|, which applies here if `alpha` is given. That changes
          when a constant is added to the rewards, and is huge where values are near 0. So the
          default λ is a constant, `alpha_scale`, for rewards in their default unit.

    References:
        Fujimoto and Gu (2021). A Minimalist Approach to Offline Reinforcement Learning.
        https://arxiv.org/abs/2106.06860
    """

    paper = "Fujimoto and Gu 2021"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism("alpha_scale", (0.4, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005))

    alpha: Annotated[NonNegative | None, Symbol("α")] = None
    """The weight of Q / E|Q| relative to behaviour cloning in the actor's objective, which is 2.5
    in the paper. A smaller α is more pessimistic. By default `alpha_scale` sets the weight."""
    alpha_scale: Annotated[NonNegative, unless_given("alpha")] = 0.02
    """The weight of Q relative to behaviour cloning, for rewards in the default unit that
    `reward_scale` describes. A smaller weight is more pessimistic."""

    def learner(self, data: Dataset) -> Learner[Any]:
        return TD3BCLearner()


def td3bc_actor_loss(q: Tensor, a_pi: Tensor, a: Tensor, lam: Tensor) -> Tensor:
    """E[(π(s) − a)²] − λ E[Q(s, π(s))]."""
    assert_shapes("MB, MBD, MBD, M", q, a_pi, a, lam)
    return action_mse(a_pi, a) - lam * q.mean(dim=-1)


class TD3BCLearner(DelayedActorCritic):
    """The training step of `TD3BC`."""

    def actor_loss(
        self, critics: Critics, a_pi: Tensor, batch: Batch, settings: Settings
    ) -> Tensor:
        q = critics.first()(batch.observations, a_pi)
        if settings.alpha is None:
            lam = settings.alpha_scale / settings.default_unit
        else:
            lam = settings.alpha / mean_abs_q(q)
        return td3bc_actor_loss(q, a_pi, batch.actions, lam)
