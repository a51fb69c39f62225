"""Implicit Q-learning: values are only ever asked about logged actions."""

import math
from typing import Annotated, Any, NamedTuple

from gymnasium.spaces import Box
from pydantic import Field
from torch import Tensor

from ...envs.data.dataset import Dataset
from ...envs.types import Finite, NonNegative
from ..agent import Pessimism
from ..registry import register
from .base import NeuralAgent
from .modules.actors import (
    LOG_STD_RANGE,
    Actor,
    DeterministicActor,
    normal_log_density,
)
from .modules.critics import Critics, StateValues
from .modules.losses import td_loss
from .modules.module import Parameter
from .training.config import Settings
from .training.learner import Learner, Metrics
from .training.replay import Batch
from .training.stack import Stack
from .training.train_state import TrainState, step_together

_MAX_WEIGHT = 100.0


def expectile_loss(advantages: Tensor, expectile: Tensor) -> Tensor:
    """mean |τ − 1[u < 0]| u², for u = Q − V. u (M, B); τ and the result (M,)."""
    weights = (expectile[:, None] - (advantages < 0).float()).abs()
    return (weights * advantages.square()).mean(dim=-1)


def weighted_cloning_loss(log_densities: Tensor, advantages: Tensor, beta: Tensor) -> Tensor:
    """−mean min(exp(β u), 100) log π(a | s). log π and u (M, B); β and the result (M,)."""
    weights = (beta[:, None] * advantages).clamp(max=math.log(_MAX_WEIGHT)).exp()
    return -(weights * log_densities).mean(dim=-1)


class _State(NamedTuple):
    actor: TrainState[DeterministicActor]
    log_std: TrainState[Parameter]
    value: TrainState[StateValues]
    critics: TrainState[Critics]


class _IQL(Learner[_State]):
    def init(self, stack: Stack) -> _State:
        return _State(
            actor=TrainState.of(stack.deterministic_actor()),
            log_std=TrainState.of(stack.parameter(stack.action_width)),
            value=TrainState.of(stack.state_values()),
            critics=TrainState.of(stack.critics(2), target=True),
        )

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        actor, log_std, value, critics = state
        states, actions, rate = batch.observations, batch.actions, settings.learning_rate
        advantages = critics.target(states, actions).amin(dim=0) - value.module(states)
        value_loss = expectile_loss(advantages, settings.expectile)

        targets = batch.td_target(value.frozen(batch.next_observations))
        critic_loss = td_loss(critics.module(states, actions), targets)

        log_stds = log_std.module()[:, None].expand_as(actions).clamp(*LOG_STD_RANGE)
        deviations = (actions - actor.module(states)) / log_stds.exp()
        log_probs = normal_log_density(deviations, log_stds).sum(dim=-1)
        actor_loss = weighted_cloning_loss(log_probs, advantages.detach(), settings.beta)

        # No loss reaches another's network, so one backward pass on their sum serves them all.
        actor, log_std, value, critics = step_together(
            state, value_loss + critic_loss + actor_loss, rate
        )
        state = _State(actor, log_std, value, critics.polyak_update(settings.target_rate))
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, state: _State) -> tuple[Actor, Critics]:
        return state.actor.frozen, state.critics.frozen


@register("iql")
class IQL(NeuralAgent):
    """Implicit Q-learning (Kostrikov, Nair and Levine 2021).

    V is an upper expectile of Q at logged actions. The actor clones with weights exp(β (Q − V)).

    https://arxiv.org/abs/2110.06169
    """

    paper = "Kostrikov, Nair and Levine 2021"
    pessimism = Pessimism("beta", (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1))
    action_spaces = (Box,)

    #: How sharply cloning favours good actions. At 0 it is plain cloning.
    beta: NonNegative = 3.0
    #: The paper's τ. At 0.5, V is the behaviour's value. Near 1, it is the best logged action's.
    expectile: Annotated[Finite, Field(gt=0, lt=1)] = 0.7

    def learner(self, data: Dataset) -> Learner[Any]:
        return _IQL()
