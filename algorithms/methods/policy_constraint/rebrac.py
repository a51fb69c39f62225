"""ReBRAC.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any

from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import NonNegative
from ...agent import Pessimism
from ...hyperparameters import Symbol, unless_given
from ...neural.hyperparameters import LayerNorm
from ...neural.learners.delayed import DelayedActorCritic, DelayedAgent, mean_abs_q
from ...neural.modules.critics import Critics
from ...neural.modules.losses import assert_shapes
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register


@register("rebrac")
class ReBRAC(DelayedAgent):
    """Revisited behaviour-regularised actor-critic (Tarasov et al. 2023).

    ReBRAC is TD3+BC with layer normalisation in the critics, and a second penalty in the TD target
    y:

        max over π of  E[Q(s, π(s)) / u − β₁ ‖π(s) − a‖²]
        y = r + γ (Q̄(s′, ã) − β₂ ‖ã − a′‖²)

    Q and Q̄ are the lower of two critics and of their target networks. ã is the target actor's
    noisy action, and a′ is the dataset's next action. `rebrac_actor_loss` and `rebrac_td_target`
    compute the two lines. ‖·‖² sums over the coordinates of an action, where TD3+BC averages.

    Departures from the paper:
        - The paper's unit u is E|Q|, which applies here if `actor_penalty` is given. As in `td3bc`,
          the default is the rewards' default unit.
        - The TD target has no penalty where the dataset has no next action.
        - Observations are standardised, which the authors' code in the CORL library doesn't do
          (`standardize`).
        - The defaults don't have the paper's deeper networks and larger minibatches.

    References:
        Tarasov, Kurenkov, Nikulin and Kolesnikov (2023). Revisiting the Minimalist Approach to
        Offline Reinforcement Learning. https://arxiv.org/abs/2305.09836
    """

    paper = "Tarasov, Kurenkov, Nikulin and Kolesnikov 2023"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism("penalty_scale", (0.5, 2.0, 4.0, 10.0, 20.0, 40.0, 100.0))

    actor_penalty: Annotated[NonNegative | None, Symbol("β₁")] = None
    """The weight of behaviour cloning relative to Q / E|Q| in the actor's objective. A larger β₁ is
    more pessimistic. By default `penalty_scale` sets the weight."""
    penalty_scale: Annotated[NonNegative, unless_given("actor_penalty")] = 20.0
    """The weight of behaviour cloning relative to Q, for rewards in the default unit that
    `reward_scale` describes. A larger weight is more pessimistic."""
    critic_penalty: Annotated[NonNegative, Symbol("β₂")] = 0.01
    """The weight, in the TD target, of the squared distance from the dataset's next action. A
    larger β₂ is more pessimistic."""
    layer_norm: LayerNorm = True

    def learner(self, data: Dataset) -> Learner[Any]:
        return ReBRACLearner()


def rebrac_td_target(batch: Batch, q_next: Tensor, a_pi: Tensor, beta: Tensor) -> Tensor:
    """r + γ (Q̄(s′, ã) − β₂ ‖ã − a′‖²), with no penalty where the dataset has no a′."""
    assert_shapes("MB, MBD, M", q_next, a_pi, beta)
    assert batch.next_actions is not None
    assert batch.has_next_action is not None
    distances = (a_pi - batch.next_actions).square().sum(dim=-1) * batch.has_next_action
    return batch.td_target(q_next - beta[:, None] * distances)


def rebrac_actor_loss(q: Tensor, a_pi: Tensor, a: Tensor, beta: Tensor) -> Tensor:
    """β₁ E‖π(s) − a‖² − E[Q], for Q in the unit u."""
    assert_shapes("MB, MBD, MBD, M", q, a_pi, a, beta)
    distance = (a_pi - a).square().sum(dim=-1).mean(dim=-1)
    return beta * distance - q.mean(dim=-1)


class ReBRACLearner(DelayedActorCritic):
    """The training step of `ReBRAC`."""

    extras = ("next_actions",)

    def td_target(self, batch: Batch, q_next: Tensor, a_pi: Tensor, settings: Settings) -> Tensor:
        return rebrac_td_target(batch, q_next, a_pi, settings.critic_penalty)

    def actor_loss(
        self, critics: Critics, a_pi: Tensor, batch: Batch, settings: Settings
    ) -> Tensor:
        q = critics.lowest(batch.observations, a_pi)
        if settings.actor_penalty is None:
            unit, beta = settings.default_unit, settings.penalty_scale
        else:
            unit, beta = mean_abs_q(q), settings.actor_penalty
        return rebrac_actor_loss(q / unit[:, None], a_pi, batch.actions, beta)
