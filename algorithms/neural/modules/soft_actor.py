"""How a stochastic actor is trained: cloned, then up a critic with its entropy above a floor."""

from collections.abc import Callable

from torch import Tensor

from ..training.optimiser import Multiplier, Optimiser
from .actors import StochasticActor
from .module import Part

TEMPERATURE = 0.01
TEMPERATURE_RATE = 3e-3


class SoftAscent(Part):
    def __init__(self, actor: StochasticActor, rate: float, cloning_rate: float) -> None:
        self.actor = actor
        self.optimiser = Optimiser([actor.network], rate)
        self._cloning_optimiser = Optimiser([actor.network], cloning_rate)
        members, device = len(actor.network.weights[0]), actor.network.flat.device
        self._temperature = Multiplier([TEMPERATURE] * members, TEMPERATURE_RATE, device)

    def clone(self, states: Tensor, actions: Tensor) -> Tensor:
        """Descend −mean log π(a | s) for the logged actions, and return it."""
        loss = -self.actor.log_density(states, actions).mean(dim=-1)
        self._cloning_optimiser.descend(loss)
        return loss

    def step(
        self, states: Tensor, noise: Tensor, value: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Descend mean[T log π(a | s) − value(s, a)] for a ~ π, and return it."""
        actions, log_densities = self.actor.sample(states, noise)
        entropy = -log_densities.mean(dim=-1)
        loss = -self._temperature.value * entropy - value(states, actions).mean(dim=-1)
        self.optimiser.descend(loss)
        self._temperature.follow(self.actor.entropy_floor - entropy)
        return loss
