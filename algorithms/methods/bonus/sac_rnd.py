"""SAC-RND, whose bonus comes from random network distillation.

Shapes: K critics, M members of a stack, B transitions, S dimensions of a state, and D of an action.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import torch
from gymnasium.spaces import Box
from pydantic import Field
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import standardisation
from ....envs.types import Array, Count, NonNegative, Positive, Probability
from ...agent import Pessimism
from ...hyperparameters import Symbol
from ...neural import Batch, Critics, Learner, Settings, SoftActor, Stack, TrainState, td_loss
from ...neural.hyperparameters import LayerNorm, Widths
from ...neural.learners.soft import SlowActorRate, SoftAgent, slow_actor_rate
from ...neural.modules.losses import assert_shapes
from ...neural.modules.module import Network, updated
from ...neural.modules.scaling import Scaling
from ...neural.training.learner import Metrics
from ...neural.training.soft_actor import warm_anneal_factor
from ...registry import register
from ...run import Run
from ...scoring import StochasticAgent


@register("sac-rnd")
class SACRND(StochasticAgent, SoftAgent):
    """Anti-exploration by random network distillation (Nikulin et al. 2023).

    A predictor f is first fitted to a fixed random network f̄, the prior, on the dataset's
    state-action pairs. Its error is large away from the data, and is the bonus b that a soft
    actor-critic then subtracts:

        b(s, a) = ‖f(s, a) − f̄(s, a)‖² / σ
        y = r + γ (min_j Q̄ⱼ(s′, a′) − T log π(a′ | s′) − β (b(s′, a′) − b̄)),  a′ ~ π(s′)
        max over π of  E[min_j Qⱼ(s, a) − T log π(a | s) − β b(s, a)],  a ~ π(s)

    σ is the standard deviation of ‖f − f̄‖² over all of the predictor's training, b̄ is the
    mean bonus of a minibatch's own pairs, and T is SAC's learnt temperature. `penalised_value`
    subtracts the bonus.

    The actor must be able to minimise b by gradient descent, which is hard if the prior merely
    concatenates s and a. So the prior is a network of the action, whose last hidden layer the state
    scales and shifts (FiLM). The predictor's first layer is bilinear in s and a.

    Departures from the paper:
        - The paper has no b̄. Our small predictor errs on the data too, which would cost every step
          more than it earns, so that the agent would end its episodes early.
        - The predictor's first layer has terms that are linear in s and in a too. A purely bilinear
          one can't tell (s, a) from (−s, −a), nor see the action at the mean state.
        - The predictor is fitted during the warm start, in which the actor is trained by behaviour
          cloning. The authors' configurations fit it for 1,000 steps, and don't clone. With our
          smaller predictor, so few steps leave the policy far below behaviour cloning on MuJoCo.
        - The actor's learning rate is a tenth of the critics'.
        - The actor and the critics see standardised observations.

    References:
        Nikulin, Kurenkov, Tarasov and Kolesnikov (2023). Anti-Exploration by Random Network
        Distillation. https://arxiv.org/abs/2301.13616
    """

    paper = "Nikulin, Kurenkov, Tarasov and Kolesnikov 2023"
    pessimism_kind = "pointwise bonus"
    pessimism = Pessimism("beta", (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0))
    action_spaces = (Box,)

    beta: Annotated[NonNegative, Symbol("β")] = 100.0
    """The weight of the bonus, for rewards that are scaled as `reward_scale` says. A larger β is
    more pessimistic."""
    critics: Annotated[Count, Field(le=1000)] = 2
    """The number of critics."""
    rnd_hidden: Annotated[Widths, Field(min_length=1)] = (64, 64, 64)
    """The widths of the hidden layers of the prior and of the predictor."""
    rnd_outputs: Annotated[Count, Field(le=8192)] = 32
    """The number of outputs of the prior and of the predictor."""
    rnd_rate: Positive = 3e-3
    """The predictor's learning rate. With `anneal`, it decays to 0 over the warm start."""
    warm_start: Annotated[Probability, Field(gt=0)] = 0.3
    """The fraction of the steps, at the start, in which the predictor is fitted and the actor is
    trained by behaviour cloning."""
    actor_rate: SlowActorRate = None
    layer_norm: LayerNorm = True

    def learner(self, data: Dataset) -> Learner[Any]:
        return SACRNDLearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        return settings | {
            "actor_rate": self.actor_rate or slow_actor_rate(run, settings),
            "warm_steps": max(settings["warm_steps"], 1),  # without one there is no σ
        }

    def actions_per_transition(self, data: Dataset) -> int:
        return self.critics


def penalised_value(q: Tensor, bonus: Tensor, beta: Tensor) -> Tensor:
    """min_j Qⱼ − β b, shape (M, B)."""
    assert_shapes("KMB, MB, M", q, bonus, beta)
    return q.amin(dim=0) - beta[:, None] * bonus


def bilinear_features(states: Tensor, actions: Tensor) -> Tensor:
    """The products of (s, 1) and (a, 1), on which a linear layer is bilinear in s and a."""
    assert_shapes("MBS, MBD", states, actions)
    s, a = (torch.cat([x, torch.ones_like(x[..., :1])], dim=-1) for x in (states, actions))
    return (a[..., :, None] * s[..., None, :]).flatten(-2)


@dataclass(frozen=True, eq=False)
class Prior:
    """The fixed random network f̄, in which the state modulates features of the action."""

    features: Network
    film: Network
    head: Network

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        scale, shift = self.film(states).chunk(2, dim=-1)
        return self.head((scale * self.features(actions) + shift).relu())


@dataclass(frozen=True, eq=False)
class Distillation:
    """The prior, the predictor in training, and the bonus that they give."""

    prior: Prior
    predictor: TrainState[Network]
    action_moments: Tensor
    """The mean and standard deviation of the dataset's actions, shape (M, 2, D)."""
    error_sums: Tensor
    """The number of updates so far, and the sums over them of the first two moments of a
    minibatch's ‖f − f̄‖². Shape (M, 3)."""

    @classmethod
    def of(cls, stack: Stack) -> Self:
        """The networks before any training."""
        hidden, outputs = stack.settings.rnd_hidden, stack.settings.rnd_outputs
        prior = Prior(
            stack.mlp("prior features", stack.action_width, hidden[-1], hidden=hidden[:-1]),
            stack.mlp("prior film", stack.state_width, 2 * hidden[-1], hidden=()),
            stack.mlp("prior head", hidden[-1], outputs, hidden=()),
        )
        inputs = (stack.state_width + 1) * (stack.action_width + 1)
        predictor = TrainState.of(stack.mlp("predictor", inputs, outputs, hidden=hidden))
        moments = stack.tensor([_action_moments(run.data) for run in stack.runs])
        return cls(prior, predictor, moments, moments.new_zeros(len(stack), 3))

    def update(self, states: Tensor, actions: Tensor, rate: Tensor) -> tuple[Self, Tensor]:
        """Take a step of the predictor on these pairs. Also return its loss, shape (M,)."""
        errors = self._errors(self.predictor.module, states, actions)
        loss = errors.mean(dim=-1)
        sums = torch.stack([torch.ones_like(loss), loss, errors.square().mean(dim=-1)], dim=1)
        predictor = self.predictor.step(loss, rate)
        return updated(self, predictor=predictor, error_sums=self.error_sums + sums.detach()), loss

    def bonus(self, states: Tensor, actions: Tensor) -> Tensor:
        """b(s, a), shape (M, B)."""
        count, total, squares = self.error_sums.chunk(3, dim=1)
        variance = squares / count - (total / count).square()
        errors = self._errors(self.predictor.frozen, states, actions)
        return errors / variance.clamp(min=1e-12).sqrt()

    def _errors(self, predictor: Network, states: Tensor, actions: Tensor) -> Tensor:
        mean, std = self.action_moments.chunk(2, dim=1)
        actions = (actions - mean) / std
        differences = predictor(bilinear_features(states, actions)) - self.prior(states, actions)
        return differences.square().sum(dim=-1)


def _action_moments(data: Dataset) -> tuple[Array, Array]:
    scaled = Scaling.of([data], torch.device("cpu")).actions(torch.tensor(data.actions))
    return standardisation(scaled[0].numpy())


class _State(NamedTuple):
    actor: SoftActor
    critics: TrainState[Critics]
    rnd: Distillation


class SACRNDLearner(Learner[_State]):
    """The training step of `SACRND`."""

    def init(self, stack: Stack) -> _State:
        return _State(
            actor=SoftActor.from_settings(stack.stochastic_actor(), stack.settings),
            critics=TrainState.of(stack.critics(stack.settings.critics), target=True),
            rnd=Distillation.of(stack),
        )

    def noise_width(self, stack: Stack) -> int:
        return 2 * stack.action_width

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        (actor, critics, rnd), pairs = state, (batch.observations, batch.actions)
        if settings.phase == "warm":
            rnd, rnd_loss = rnd.update(*pairs, settings.rnd_rate * warm_anneal_factor(settings))
            actor, actor_loss = actor.warm_up(batch, settings)
            return _State(actor, critics, rnd), {"rnd_loss": rnd_loss, "actor_loss": actor_loss}

        def value(q: Critics, states: Tensor, actions: Tensor) -> Tensor:
            return penalised_value(q(states, actions), rnd.bonus(states, actions), settings.beta)

        target_noise, actor_noise = batch.noise.chunk(2, dim=-1)
        next_actions, log_pi = actor.frozen.sample(batch.next_observations, target_noise)
        baseline = settings.beta[:, None] * rnd.bonus(*pairs).mean(dim=-1, keepdim=True)
        next_values = value(critics.target, batch.next_observations, next_actions) + baseline
        y = batch.td_target(next_values - actor.temperature.value[:, None] * log_pi)
        critic_loss = td_loss(critics.module(*pairs), y)
        critics = critics.step(critic_loss, settings.learning_rate)
        critics = critics.polyak_update(settings.target_rate)
        actor, actor_loss = actor.improve(
            batch, actor_noise, partial(value, critics.frozen), settings
        )
        return _State(actor, critics, rnd), {"critic_loss": critic_loss, "actor_loss": actor_loss}
