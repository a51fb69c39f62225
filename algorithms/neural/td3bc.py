"""TD3+BC: a deterministic actor that climbs Q, held near the logged actions."""

from typing import Any, NamedTuple

from gymnasium.spaces import Box
from torch import Tensor

from ...envs.data.dataset import Dataset
from ...envs.types import NonNegative
from ..agent import Pessimism
from ..registry import register
from .base import NeuralAgent
from .modules.actors import Actor, DeterministicActor
from .modules.critics import Critics
from .modules.losses import action_error, td_loss
from .training.config import Settings
from .training.learner import Learner, Metrics
from .training.replay import Batch
from .training.stack import Stack
from .training.train_state import TrainState

_DELAY = 2


def td3bc_actor_loss(q: Tensor, chosen: Tensor, actions: Tensor, alpha: Tensor) -> Tensor:
    """−α mean Q / mean |Q| + mean (π(s) − a)². q (M, B); the actions (M, B, d); α (M,)."""
    size = q.detach().abs().mean(dim=-1).clamp(min=1e-6)
    return action_error(chosen, actions) - alpha * q.mean(dim=-1) / size


class _State(NamedTuple):
    actor: TrainState[DeterministicActor]
    critics: TrainState[Critics]


class _TD3BC(Learner[_State]):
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
        targets = batch.td_target(critics.target(next_states, next_actions).amin(dim=0))
        critic_loss = td_loss(critics.module(states, batch.actions), targets)
        critics = critics.step(critic_loss, settings.learning_rate)
        if settings.phase == "critic":
            return _State(actor, critics), {"critic_loss": critic_loss}

        chosen = actor.module(states)
        q = critics.frozen.first()(states, chosen)
        actor_loss = td3bc_actor_loss(q, chosen, batch.actions, settings.alpha)
        actor = actor.step(actor_loss, settings.learning_rate).polyak_update(settings.target_rate)
        state = _State(actor, critics.polyak_update(settings.target_rate))
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, state: _State) -> tuple[Actor, Critics]:
        return state.actor.frozen, state.critics.frozen


@register("td3bc")
class TD3BC(NeuralAgent):
    """TD3+BC (Fujimoto and Gu 2021): TD3, with a cloning term in the actor's loss.

    https://arxiv.org/abs/2106.06860
    """

    paper = "Fujimoto and Gu 2021"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism("alpha", (160.0, 40.0, 10.0, 2.5, 0.6, 0.15, 0.04))
    action_spaces = (Box,)

    #: The weight of Q against cloning. A smaller α is more pessimistic.
    alpha: NonNegative = 2.5

    def learner(self, data: Dataset) -> Learner[Any]:
        return _TD3BC()
