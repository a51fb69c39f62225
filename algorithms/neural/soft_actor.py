"""How a stochastic actor is trained: up a critic, with its entropy held above a floor."""

from collections.abc import Callable

from torch import Tensor

from .actors import StochasticActor
from .optimiser import Multiplier, Optimiser
from .parts import Part

TEMPERATURE = 0.01
TEMPERATURE_RATE = 3e-3


class SoftAscent(Part):
    def __init__(self, actor: StochasticActor, rate: float) -> None:
        self.actor = actor
        self.optimiser = Optimiser([actor.network], rate)
        members, device = len(actor.network.weights[0]), actor.network.flat.device
        self._temperature = Multiplier(TEMPERATURE, members, TEMPERATURE_RATE, device)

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
