"""Implicit Q-learning.

Shapes: M members of a stack, and B transitions.
"""

import math
from typing import Annotated, Any, Literal, NamedTuple

from gymnasium.spaces import Box
from pydantic import Field, StrictBool
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import Finite, NonNegative
from ...agent import Pessimism
from ...hyperparameters import Symbol
from ...method import Method, implemented_by
from ...neural.agent import CriticAgent, NeuralAgent
from ...neural.modules.actors import (
    LOG_STD_RANGE,
    DeterministicActor,
    StochasticActor,
    normal_log_density,
)
from ...neural.modules.critics import Critics, DiscreteCritics, StateValues
from ...neural.modules.losses import assert_shapes, td_loss
from ...neural.modules.module import Parameter
from ...neural.training.config import Settings
from ...neural.training.learner import Learner, Metrics
from ...neural.training.replay import Batch
from ...neural.training.stack import Stack
from ...neural.training.train_state import TrainState, step_together
from ...registry import register
from ...scoring import StochasticAgent

_MAX_WEIGHT = 100.0
_Beta = Annotated[
    NonNegative,
    Symbol("β"),
    Field(
        description="The inverse temperature of the advantage weights. A smaller β is more "
        "pessimistic, and 0 gives behaviour cloning."
    ),
]
_Expectile = Annotated[
    Finite,
    Symbol("τ"),
    Field(
        gt=0,
        lt=1,
        description="The expectile of Q that V estimates. At 0.5, V is the value of the behaviour "
        "policy, and near 1 that of the best actions in the data. A smaller τ is more pessimistic.",
    ),
]


class DiscreteIQL(StochasticAgent, NeuralAgent):
    """IQL for discrete actions, with a softmax actor.

    Departures from the paper:
        - V has its own network, shaped like Q's, whose outputs are averaged over the actions. That
          lets a linear V use the features φ(s, a).
        - All learning rates decay linearly.
    """

    beta: _Beta = 3.0
    expectile: _Expectile = 0.7

    def learner(self, data: Dataset) -> Learner[Any]:
        return DiscreteIQLLearner()


class ContinuousIQL(CriticAgent):
    """IQL for continuous actions, with a Gaussian actor whose mean is the policy.

    Departures from the paper:
        - All learning rates decay linearly, unless `cosine_actor` is set.
    """

    action_spaces = (Box,)

    beta: _Beta = 0.5
    expectile: _Expectile = 0.7
    cloning: Literal["gaussian", "squared"] = "gaussian"
    """Whether the actor's loss is a Gaussian log likelihood with a learnt standard deviation
    ("gaussian"), or a squared error ("squared")."""
    cosine_actor: StrictBool = False
    """Whether the actor's learning rate has the paper's cosine decay, whatever `anneal` is."""

    def learner(self, data: Dataset) -> Learner[Any]:
        return ContinuousIQLLearner()


def expectile_loss(u: Tensor, tau: Tensor) -> Tensor:
    """E[|τ − 1(u < 0)| u²], for the advantages u = Q̄(s, a) − V(s)."""
    assert_shapes("MB, M", u, tau)
    weights = (tau[:, None] - (u < 0).float()).abs()
    return (weights * u.square()).mean(dim=-1)


def weighted_cloning_loss(log_pi: Tensor, u: Tensor, beta: Tensor) -> Tensor:
    """−E[min(exp(β u), 100) log π(a | s)], for the advantages u."""
    assert_shapes("MB, MB, M", log_pi, u, beta)
    weights = (beta[:, None] * u).clamp(max=math.log(_MAX_WEIGHT)).exp()
    return -(weights * log_pi).mean(dim=-1)


class _ContinuousState(NamedTuple):
    actor: TrainState[DeterministicActor]
    log_std: TrainState[Parameter]
    value: TrainState[StateValues]
    critics: TrainState[Critics]


class ContinuousIQLLearner(Learner[_ContinuousState]):
    """The training step of `ContinuousIQL`."""

    def init(self, stack: Stack) -> _ContinuousState:
        return _ContinuousState(
            actor=TrainState.of(stack.deterministic_actor()),
            log_std=TrainState.of(stack.parameter(stack.action_width)),
            value=TrainState.of(stack.state_values()),
            critics=TrainState.of(stack.critics(2), target=True),
        )

    def step(
        self, state: _ContinuousState, batch: Batch, settings: Settings
    ) -> tuple[_ContinuousState, Metrics]:
        actor, log_std, value, critics = state
        states, actions, rate = batch.observations, batch.actions, settings.learning_rate
        u = critics.target(states, actions).amin(dim=0) - value.module(states)
        value_loss = expectile_loss(u, settings.expectile)

        y = batch.td_target(value.frozen(batch.next_observations))
        critic_loss = td_loss(critics.module(states, actions), y)

        log_stds = log_std.module()[:, None].expand_as(actions).clamp(*LOG_STD_RANGE)
        if settings.cloning == "squared":
            log_stds = 0 * log_stds
        z_scores = (actions - actor.module(states)) / log_stds.exp()
        log_pi = normal_log_density(z_scores, log_stds).sum(dim=-1)
        actor_loss = weighted_cloning_loss(log_pi, u.detach(), settings.beta)

        value, critics = step_together([value, critics], value_loss + critic_loss, rate)
        if settings.cosine_actor:
            rate = settings.peak_learning_rate * (1 + (math.pi * settings.progress).cos()) / 2
        actor, log_std = step_together([actor, log_std], actor_loss, rate)
        state = _ContinuousState(actor, log_std, value, critics.polyak_update(settings.target_rate))
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}


class _DiscreteState(NamedTuple):
    actor: TrainState[StochasticActor]
    value: TrainState[DiscreteCritics]
    """V is the mean of its outputs, so that it has the same features as Q."""
    critics: TrainState[Critics]


class DiscreteIQLLearner(Learner[_DiscreteState]):
    """The training step of `DiscreteIQL`."""

    def init(self, stack: Stack) -> _DiscreteState:
        return _DiscreteState(
            actor=TrainState.of(stack.stochastic_actor()),
            value=TrainState.of(stack.discrete_critics(None, "value")),
            critics=TrainState.of(stack.critics(2), target=True),
        )

    def step(
        self, state: _DiscreteState, batch: Batch, settings: Settings
    ) -> tuple[_DiscreteState, Metrics]:
        (actor, value, critics), states, actions = state, batch.observations, batch.actions
        values = value.module.of_every_action(states).mean(dim=-1)
        u = critics.target.lowest(states, actions) - values
        next_values = value.frozen.of_every_action(batch.next_observations).mean(dim=-1)
        critic_loss = td_loss(critics.module(states, actions), batch.td_target(next_values))
        log_pi = actor.module.log_prob(states, actions)
        actor_loss = weighted_cloning_loss(log_pi, u.detach(), settings.beta)
        loss = expectile_loss(u, settings.expectile) + critic_loss + actor_loss
        actor, value, critics = step_together(state, loss, settings.learning_rate)
        state = _DiscreteState(actor, value, critics.polyak_update(settings.target_rate))
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}


@register("iql")
@implemented_by(DiscreteIQL, ContinuousIQL)
class IQL(Method):
    """Implicit Q-learning (Kostrikov, Nair and Levine 2021).

    IQL never evaluates an action outside the dataset. V estimates an upper expectile of Q over the
    dataset's actions, and the policy is extracted by advantage-weighted regression:

        min over V of  E[|τ − 1(u < 0)| u²],  u = Q̄(s, a) − V(s)
        min over Q of  E[(r + γ V(s′) − Q(s, a))²]
        max over π of  E[min(exp(β u), 100) log π(a | s)]

    Q̄ is the lower of two target critics. The three lines are `expectile_loss`, `td_loss` and
    `weighted_cloning_loss`.

    References:
        Kostrikov, Nair and Levine (2021). Offline Reinforcement Learning with Implicit Q-Learning.
        https://arxiv.org/abs/2110.06169
    """

    paper = "Kostrikov, Nair and Levine 2021"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism(
        "beta",
        (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1),
        control=Pessimism("beta", (10.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.1)),
    )
