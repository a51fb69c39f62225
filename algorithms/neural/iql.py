"""Implicit Q-learning: values are only ever asked about logged actions."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from gymnasium.spaces import Box
from pydantic import Field
from torch import Tensor

from ...envs.policy import Policy
from ...envs.types import Finite, NonNegative
from ..agent import Pessimism, Run
from ..registry import register
from .base import NeuralAgent
from .modules.actors import LOG_STD_RANGE, normal_log_density
from .modules.builders import ContinuousKit
from .modules.critics import squared_error
from .modules.networks import Network
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

_MAX_WEIGHT = 100.0


def expectile_loss(advantages: Tensor, expectile: float) -> Tensor:
    """mean |τ − 1[u < 0]| u², for u = Q − V. From (M, B) to (M,)."""
    weights = (expectile - (advantages < 0).float()).abs()
    return (weights * advantages.square()).mean(dim=-1)


def weighted_cloning_loss(log_densities: Tensor, advantages: Tensor, beta: float) -> Tensor:
    """−mean min(exp(β u), 100) log π(a | s). From (M, B) to (M,)."""
    weights = (beta * advantages).clamp(max=math.log(_MAX_WEIGHT)).exp()
    return -(weights * log_densities).mean(dim=-1)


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

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _IQL(self, ContinuousKit(runs, plan))


class _IQL(Learner):
    def __init__(self, agent: IQL, kit: ContinuousKit) -> None:
        self.agent, self.kit = agent, kit
        self.actor, self.critics = kit.deterministic_actor(), kit.critics(2)
        self.value = kit.network("value", kit.state_width, 1)
        shape = (len(kit.runs), 1, kit.action_width)
        self.log_std = Network([torch.zeros(shape, device=kit.device)])
        # No loss reaches another's network, so one step on their sum serves all three.
        networks = [self.actor.network, self.log_std, self.value, *self.critics.networks]
        self.optimiser = Optimiser(networks, kit.plan.learning_rate)
        self.annealed = (self.optimiser,)

    def update(self, batch: Batch) -> Metrics:
        batch, scale = self.kit.prepared(batch), self.critics.scale
        states, actions = batch.observations, batch.actions
        q = self.critics.targets(states, actions).amin(dim=0)
        advantages = q - scale(self.value(states)[..., 0])
        value_loss = expectile_loss(advantages, self.agent.expectile)

        onward = scale(self.value(batch.next_observations, frozen=True)[..., 0])
        critic_loss = squared_error(self.critics(states, actions), scale.backup(batch, onward))

        log_std = self.log_std.weights[0].expand_as(actions).clamp(*LOG_STD_RANGE)
        deviations = (actions - self.actor(states)) / log_std.exp()
        log_densities = normal_log_density(deviations, log_std).sum(dim=-1)
        actor_loss = weighted_cloning_loss(log_densities, advantages.detach(), self.agent.beta)

        self.optimiser.descend(value_loss + critic_loss + actor_loss)
        self.critics.refresh_targets()
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.actor, self.critics)
