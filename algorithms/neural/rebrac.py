"""ReBRAC: TD3+BC with a second penalty, in the backup, on leaving the logged next action."""

from typing import Any, NamedTuple

from gymnasium.spaces import Box
from pydantic import StrictBool
from torch import Tensor

from ...envs.data.dataset import Dataset
from ...envs.types import NonNegative
from ..agent import Pessimism
from ..registry import register
from .base import NeuralAgent
from .modules.actors import Actor, DeterministicActor
from .modules.critics import Critics
from .modules.losses import td_loss
from .training.config import Settings
from .training.learner import Learner, Metrics
from .training.replay import Batch
from .training.stack import Stack
from .training.train_state import TrainState

_DELAY = 2


def rebrac_backup(batch: Batch, values: Tensor, chosen: Tensor, penalty: Tensor) -> Tensor:
    """r + γ [Q̄(s′, ã) − β ‖ã − a′‖²], with no penalty where the log has no next action a′.

    values Q̄ and the result (M, B); the chosen ã (M, B, d); the penalty β (M,).
    """
    assert batch.next_actions is not None
    assert batch.has_next_action is not None
    distances = (chosen - batch.next_actions).square().sum(dim=-1) * batch.has_next_action
    return batch.td_target(values - penalty[:, None] * distances)


def rebrac_actor_loss(q: Tensor, chosen: Tensor, actions: Tensor, penalty: Tensor) -> Tensor:
    """β mean ‖π(s) − a‖² − mean Q / mean |Q|. q (M, B); the actions (M, B, d); β (M,)."""
    size = q.detach().abs().mean(dim=-1).clamp(min=1e-6)
    return penalty * (chosen - actions).square().sum(dim=-1).mean(dim=-1) - q.mean(dim=-1) / size


class _State(NamedTuple):
    actor: TrainState[DeterministicActor]
    critics: TrainState[Critics]


class _ReBRAC(Learner[_State]):
    extras = ("next_actions",)

    def init(self, stack: Stack) -> _State:
        actor, critics = stack.deterministic_actor(), stack.critics(2)
        return _State(TrainState.of(actor, target=True), TrainState.of(critics, target=True))

    def noise_width(self, stack: Stack) -> int:
        return stack.action_width

    def phase(self, step: int, settings: Settings) -> str:
        return "critic" if step % _DELAY else "both"

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        (actor, critics), states, next_states = state, batch.observations, batch.next_observations
        next_actions = actor.target.smoothed(next_states, batch.noise)
        next_values = critics.target.lowest(next_states, next_actions)
        targets = rebrac_backup(batch, next_values, next_actions, settings.critic_penalty)
        critic_loss = td_loss(critics.module(states, batch.actions), targets)
        critics = critics.step(critic_loss, settings.learning_rate)
        if settings.phase == "critic":
            return _State(actor, critics), {"critic_loss": critic_loss}

        chosen = actor.module(states)
        q = critics.frozen.lowest(states, chosen)
        actor_loss = rebrac_actor_loss(q, chosen, batch.actions, settings.actor_penalty)
        actor = actor.step(actor_loss, settings.learning_rate).polyak_update(settings.target_rate)
        state = _State(actor, critics.polyak_update(settings.target_rate))
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, state: _State) -> tuple[Actor, Critics]:
        return state.actor.frozen, state.critics.frozen


@register("rebrac")
class ReBRAC(NeuralAgent):
    """The revisited behaviour-regularised actor-critic (Tarasov et al. 2023).

    https://arxiv.org/abs/2305.09836
    """

    paper = "Tarasov, Kurenkov, Nikulin and Kolesnikov 2023"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism("actor_penalty", (0.0003, 0.001, 0.003, 0.01, 0.05, 0.2, 1.0))
    action_spaces = (Box,)

    #: The weight of cloning against Q. A larger one is more pessimistic.
    actor_penalty: NonNegative = 0.05
    #: The weight, in the backup, of the distance from the logged next action.
    critic_penalty: NonNegative = 0.01
    #: Whether each hidden layer of the critics is normalised, after its ReLU.
    layer_norm: StrictBool = True

    def learner(self, data: Dataset) -> Learner[Any]:
        return _ReBRAC()
