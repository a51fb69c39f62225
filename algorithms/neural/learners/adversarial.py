"""The adversarial actor-critic that ATAC, A-Crab and neural BCP share.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from abc import abstractmethod
from typing import Annotated, Any, NamedTuple

import torch
from gymnasium.spaces import Box, Discrete
from pydantic import Field
from torch import Tensor

from ....envs.types import Positive, Probability
from ...hyperparameters import Default, Symbol
from ...run import Run
from ...scoring import StochasticAgent
from ..agent import NeuralAgent
from ..hyperparameters import AFTER_WARM_START, actor_rate_ratio
from ..modules.critics import Critics
from ..modules.losses import assert_shapes
from ..modules.scaling import one_hot
from ..training.config import Settings
from ..training.learner import Learner, Metrics
from ..training.replay import Batch
from ..training.soft_actor import SoftActor
from ..training.stack import Stack
from ..training.train_state import TrainState
from .soft import SoftAgent

_MAX_NORM = 100.0
_ACTOR_RATE_RATIO = Default(finite=1.0, vectors=0.1)  # of the learning rate


ResidualWeight = Annotated[
    Probability | None,
    Symbol("w"),
    Default(finite=0.5, vectors=0.5, control=0.1),
    Field(
        description="The weight of the squared TD error that has a gradient through f(s′, π). The "
        "one with a target network has the rest. That gradient stabilises training, but if "
        "transitions are stochastic it also flattens f, to lower the variance of f(s′, π)."
    ),
]


def surrogate_error(f_data: Tensor, y: Tensor, y_lagged: Tensor, w: Tensor) -> Tensor:
    """ATAC's Bellman error w E(f − y)² + (1 − w) E(f − ȳ)², shape (K, M).

    y has a gradient through f(s′, π), and the lagged target ȳ comes from the target networks.
    """
    assert_shapes("KMB, KMB, MB, M", f_data, y, y_lagged, w)
    errors = w[:, None] * (f_data - y).square() + (1 - w[:, None]) * (f_data - y_lagged).square()
    return errors.mean(dim=-1)


class AdversarialAgent(StochasticAgent, SoftAgent, NeuralAgent):
    """The base class of the actor-critics whose critic is pessimistic about the actor.

    Except on tabular tasks, the actor by default learns more slowly than the critic. As in ATAC,
    each weight matrix of a critic is projected to a Frobenius norm of at most 100. In a table, each
    entry is clipped to ±100.

    Departures from the paper:
        - With continuous actions `residual_weight` is 0.1. ATAC's is 0.5, at which the policy can
          fall far below behaviour cloning if transitions are stochastic.
    """

    action_spaces = (Discrete, Box)
    discrete_steps = 5000

    warm_start: Probability = 0.2
    """The fraction of the steps, at the start, in which the actor is trained by behaviour cloning
    and the critic has no pessimism."""
    actor_rate: Annotated[Positive | None, AFTER_WARM_START] = None
    """The actor's learning rate after the warm start. By default it is m × `learning_rate`. The
    factor m is 1 on tabular tasks, 0.1 with continuous observations, and
    clip(120 / `steps`, 0.001, 0.1) with continuous actions."""
    residual_weight: ResidualWeight = None

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        ratio = _ACTOR_RATE_RATIO.on(run.kind)
        if isinstance(run.data.action_space, Box):
            ratio = actor_rate_ratio(settings["steps"])
        return settings | {"actor_rate": self.actor_rate or settings["learning_rate"] * ratio}


class AdversarialState(NamedTuple):
    actor: SoftActor
    critics: TrainState[Critics]
    residual: TrainState[Critics] | None = None
    """The difference f − g in the minimax estimate of the Bellman error."""


class AdversarialActorCritic(Learner[AdversarialState]):
    """The critics minimise a pessimistic loss, and the actor maximises the first critic."""

    extras = ("initial_observations",)

    @abstractmethod
    def critic_loss(
        self, state: AdversarialState, batch: Batch, settings: Settings
    ) -> tuple[AdversarialState, Tensor]:
        """Return the state, with any auxiliary network updated, and the critics' loss (M,)."""

    def init(self, stack: Stack) -> AdversarialState:
        critics = TrainState.of(stack.critics(2), target=True)
        actor = SoftActor.from_settings(stack.stochastic_actor(), stack.settings)
        return AdversarialState(actor, critics)

    def noise_width(self, stack: Stack) -> int:
        """Noise for a continuous action at each of s, s′ and s₀."""
        return 0 if stack.discrete else 3 * stack.action_width

    def step(
        self, state: AdversarialState, batch: Batch, settings: Settings
    ) -> tuple[AdversarialState, Metrics]:
        (actor, critics, residual), critic_loss = self.critic_loss(state, batch, settings)
        critics = critics.step(critic_loss, settings.learning_rate)
        critics = critics.with_module(critics.frozen.clip_norms(_MAX_NORM))
        if critics.target_weights is not None:
            critics = critics.polyak_update(settings.target_rate)
        actor, actor_loss = actor.improve(batch, _noise(batch, 0), critics.frozen.first(), settings)
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss}
        return AdversarialState(actor, critics, residual), metrics


def policy_actions(state: AdversarialState, states: Tensor, batch: Batch, draw: int) -> Tensor:
    """Sample the actor's actions. `draw` is 0 for the noise of s, 1 for s′ and 2 for s₀."""
    return state.actor.frozen.sample(states, _noise(batch, draw))[0]


def values_and_td_targets(state: AdversarialState, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Return f(s, a), the TD targets r + γ f(s′, π) with their gradient, and the actions at s′."""
    actions, next_actions = batch.actions, policy_actions(state, batch.next_observations, batch, 1)
    if not actions.is_floating_point():
        actions = one_hot(actions, next_actions.shape[-1])
    states = torch.cat([batch.observations, batch.next_observations], dim=1)
    both = state.critics.module(states, torch.cat([actions, next_actions], dim=1))
    f_data, next_values = both.chunk(2, dim=-1)
    return f_data, batch.td_target(next_values), next_actions


def lagged_td_targets(state: AdversarialState, batch: Batch, next_actions: Tensor) -> Tensor:
    """r + γ f̄(s′, π), for the lower of the target networks f̄."""
    return batch.td_target(state.critics.target.lowest(batch.next_observations, next_actions))


def _noise(batch: Batch, draw: int) -> Tensor:
    width = batch.noise.shape[-1] // 3
    return batch.noise[..., draw * width : (draw + 1) * width]
