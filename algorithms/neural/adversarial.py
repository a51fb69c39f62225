"""What neural BCP and ATAC share: a fast pessimistic critic, played against a slow actor."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ...envs.policy import Policy
from ...envs.types import Positive, Probability
from ..agent import Run
from ..scales import Default
from .base import NeuralAgent
from .modules.builders import ContinuousKit, DiscreteKit
from .modules.soft_actor import SoftAscent
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

_MAX_NORM = 100.0


def surrogate_error(values: Tensor, backups: Tensor, target_backups: Tensor) -> Tensor:
    """ATAC's E: ½ mean (f − y)² + ½ mean (f − ȳ)², where y keeps its gradient through f(s′, π).

    values and backups y (K, M, B); target_backups ȳ (M, B); the result (K, M).
    """
    return 0.5 * ((values - backups).square() + (values - target_backups).square()).mean(dim=-1)


class GameAgent(NeuralAgent):
    """An actor-critic whose critic is trained to be pessimistic about the actor."""

    action_spaces = (Discrete, Box)
    discrete_steps = 5000
    #: The default `actor_rate`, as a share of the learning rate.
    actor_share: ClassVar[Default]

    #: The share of the steps, at the start, in which the actor clones the log, and the critic has
    #: no pessimism.
    warm_start: Probability = 0.2
    #: The actor's learning rate. By default it is `actor_share` of the critic's.
    actor_rate: Positive | None = None


class Game(Learner):
    def __init__(self, agent: GameAgent, runs: Sequence[Run], plan: Plan, critics: int) -> None:
        data = runs[0].data
        continuous = isinstance(data.action_space, Box)
        self.kit = ContinuousKit(runs, plan) if continuous else DiscreteKit(agent, runs, plan)
        self.actor, self.critics = self.kit.stochastic_actor(), self.kit.critics(critics)
        self.critic_optimiser = Optimiser(self.critics.networks, plan.learning_rate)
        slow = agent.actor_rate or plan.learning_rate * agent.actor_share.resolve(None, data)
        self.ascent = SoftAscent(self.actor, slow, plan.learning_rate)
        self.annealed = (self.critic_optimiser, self.ascent.optimiser)
        self.warm_steps = round(agent.warm_start * plan.steps)
        # For actions at s, at s′ and at s₀, and one draw that picks s₀.
        self.noise_width = 3 * self.actor.noise_width + 1

    @abstractmethod
    def critic_loss(self, batch: Batch) -> Tensor: ...

    def phase_at(self, step: int) -> str:
        return "warm" if step <= self.warm_steps else "game"

    def update(self, batch: Batch) -> Metrics:
        batch = self.kit.prepared(batch)
        critic_loss = self.critic_loss(batch)
        self.critic_optimiser.descend(critic_loss)
        for network in self.critics.networks:
            network.limit_norms(_MAX_NORM)
        self.critics.refresh_targets()
        if self.phase == "warm":
            actor_loss = self.ascent.clone(batch.observations, batch.actions)
        else:
            noise = self._noise(batch, 0)
            actor_loss = self.ascent.step(batch.observations, noise, self.critics.first)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.actor, self.critics)

    def actions_at(self, states: Tensor, batch: Batch, draw: int) -> Tensor:
        """The actor's actions, from the batch's first, second or third share of noise."""
        return self.actor.sample(states, self._noise(batch, draw), frozen=True)[0]

    def values_and_backups(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """f(s, a); r + γ f(s′, π), which keeps its gradient; and the actions at s′."""
        next_actions = self.actions_at(batch.next_observations, batch, 1)
        states = torch.cat([batch.observations, batch.next_observations], dim=1)
        actions = torch.cat([batch.actions, next_actions], dim=1)
        values, onward = self.critics(states, actions).chunk(2, dim=-1)
        return values, self.critics.scale.backup(batch, onward), next_actions

    def surrogate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """f(s, a) and ATAC's estimate of the Bellman error, for each critic."""
        values, backups, next_actions = self.values_and_backups(batch)
        onward = self.critics.targets(batch.next_observations, next_actions).amin(dim=0)
        return values, surrogate_error(values, backups, self.critics.scale.backup(batch, onward))

    def _noise(self, batch: Batch, draw: int) -> Tensor:
        width = self.actor.noise_width
        return batch.noise[..., draw * width : (draw + 1) * width]
