"""The training of a stochastic actor: behaviour cloning, and then SAC's policy update."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..modules.actors import StochasticActor
from ..modules.module import Parameter, flattened, updated
from .config import Settings
from .replay import Batch
from .train_state import TrainState

TEMPERATURE, TEMPERATURE_RATE = 0.01, 3e-3
_BC_RATE_RATIO = 3.0  # behaviour cloning has only a fraction of the steps
_LOG_LIMIT = 14.0


@dataclass(frozen=True, eq=False)
class Multiplier:
    """Each member's Lagrange multiplier, which grows while its constraint is violated."""

    log_value: TrainState[Parameter]

    @classmethod
    def of(cls, initial: Tensor) -> Self:
        """Start from `initial`, shape (M,)."""
        logs = initial.new_tensor([[math.log(max(value, 1e-30))] for value in initial.tolist()])
        return cls(TrainState.of(Parameter(flattened([logs]), 1)))

    @property
    def value(self) -> Tensor:
        """Shape (M,)."""
        return self.log_value.frozen.exp()[:, 0]

    def step(self, violation: Tensor, learning_rate: Tensor | float) -> Self:
        """Rise where `violation` (M,) is positive, and fall where it is negative."""
        moved = self.log_value.step(
            -self.log_value.module()[:, 0] * violation.detach(), learning_rate
        )
        bounded = moved.frozen.parameters.clamp(-_LOG_LIMIT, _LOG_LIMIT)
        return updated(self, log_value=moved.with_module(Parameter(bounded, 1)))


@dataclass(frozen=True, eq=False)
class SoftActor:
    """A stochastic actor in training, with SAC's learnt temperature. Make one with `of`."""

    sac_state: TrainState[StochasticActor]
    """The actor, with the optimiser of `sac_update`."""
    bc_state: TrainState[Parameter]
    """A separate Adam state for `bc_update`, which updates the weights in `sac_state`."""
    temperature: Multiplier
    """The weight T of the entropy."""
    temperature_rate: Tensor | float
    """The learning rate of log T."""
    target_entropy: Tensor | float
    """The entropy toward which T is tuned."""

    @classmethod
    def of(
        cls,
        actor: StochasticActor,
        temperature: Tensor | float = TEMPERATURE,
        temperature_rate: Tensor | float = TEMPERATURE_RATE,
        target_entropy: Tensor | float | None = None,
    ) -> Self:
        """Start training an actor.

        Args:
            actor: The actor, from `Stack.stochastic_actor`.
            temperature: The initial weight of the entropy, by default 0.01.
            temperature_rate: The learning rate of the temperature's logarithm, by default 0.003.
            target_entropy: The entropy toward which the temperature is tuned. By default it is
                0.1 log A for A discrete actions, and −d for d continuous ones.
        """
        weights = actor.parameters
        bc_state = TrainState.of(Parameter(weights.clone(), 0))
        multiplier = Multiplier.of(weights.new_ones(len(weights)) * temperature)
        entropy = actor.target_entropy if target_entropy is None else target_entropy
        return cls(TrainState.of(actor), bc_state, multiplier, temperature_rate, entropy)

    @classmethod
    def from_settings(cls, actor: StochasticActor, settings: Settings) -> Self:
        """Start training an actor, with the agent's hyperparameters for the temperature."""
        return cls.of(
            actor, settings.temperature, settings.temperature_rate, settings.target_entropy
        )

    @property
    def frozen(self) -> StochasticActor:
        """The actor, with its weights detached."""
        return self.sac_state.frozen

    def bc_update(
        self, states: Tensor, actions: Tensor, learning_rate: Tensor
    ) -> tuple[Self, Tensor]:
        """Take a step of behaviour cloning, which minimises the actor's `cloning_loss`.

        Args:
            states: The dataset's states.
            actions: The dataset's actions.
            learning_rate: The learning rate, shape (M,).

        Returns:
            The updated actor, and its loss of shape (M,).
        """
        bc_state = self.bc_state.with_module(Parameter(self.frozen.parameters, 0))
        actor = self.frozen.with_parameters(bc_state.module.parameters)
        loss = actor.cloning_loss(states, actions).mean(dim=-1)
        bc_state = bc_state.step(loss, learning_rate)
        sac_state = self.sac_state.with_module(actor.with_parameters(bc_state.frozen.parameters))
        return updated(self, sac_state=sac_state, bc_state=bc_state), loss

    def sac_update(
        self,
        states: Tensor,
        noise: Tensor,
        value: Callable[[Tensor, Tensor], Tensor],
        learning_rate: Tensor,
    ) -> tuple[Self, Tensor]:
        """Take a step on E[T log π(a | s) − value(s, a)] for a ~ π, and one on the temperature T.

        Args:
            states: The states at which to improve the policy.
            noise: Standard normal draws for sampling continuous actions.
            value: A function from states and actions to values (M, B).
            learning_rate: The learning rate, shape (M,).

        Returns:
            The updated actor, and its loss of shape (M,).
        """
        actor = self.sac_state.module
        actions, log_probs = actor.sample(states, noise)
        entropy = -log_probs.mean(dim=-1)
        loss = -self.temperature.value * entropy - value(states, actions).mean(dim=-1)
        temperature = self.temperature.step(self.target_entropy - entropy, self.temperature_rate)
        sac_state = self.sac_state.step(loss, learning_rate)
        return updated(self, sac_state=sac_state, temperature=temperature), loss

    def warm_up(self, batch: Batch, settings: Settings) -> tuple[Self, Tensor]:
        """Take a `bc_update` of the warm start.

        The rate is the agent's `learning_rate`. For a Gaussian actor with `anneal` set, it starts
        at three times that, and decays to 0 over the warm start.
        """
        rate = settings.peak_learning_rate
        # At a constant rate, a Gaussian's mean stays too noisy for locomotion.
        if settings.anneal and self.frozen.noise_width:
            rate = _BC_RATE_RATIO * rate * warm_anneal_factor(settings)
        return self.bc_update(batch.observations, batch.actions, rate)

    def improve(
        self, batch: Batch, noise: Tensor, value: Callable[..., Tensor], settings: Settings
    ) -> tuple[Self, Tensor]:
        """Take a `bc_update` during the warm start, and a `sac_update` at `actor_rate` after it.

        Args:
            batch: The minibatch.
            noise: Standard normal draws for sampling continuous actions.
            value: A function from states and actions to values (M, B).
            settings: The stack's hyperparameters.

        Returns:
            The updated actor, and its loss of shape (M,).
        """
        if settings.phase == "warm":
            return self.warm_up(batch, settings)
        rate = settings.actor_rate * settings.anneal_factor
        return self.sac_update(batch.observations, noise, value, rate)


def warm_anneal_factor(settings: Settings) -> Tensor | float:
    """A factor that falls from 1 to 0 over the warm start, if the agent has `anneal` set."""
    return (1 - settings.progress / settings.warm_start).relu() if settings.anneal else 1.0
