"""Policies as networks. Continuous actions lie in [−1, 1]."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .module import Part
from .networks import Network

LOG_STD_RANGE = (-5.0, 2.0)
# atanh is infinite on the bound, where logged actions often lie.
_INSIDE = 0.999


def normal_log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """For each coordinate of a point that lies `noise` deviations from the mean."""
    return -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)


def squashed_log_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """log p(tanh(raw)), from (…, d) to (…). log(1 − tanh²x) is written so that it can't be −∞."""
    stretch = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return (normal_log_density(noise, log_std) - stretch).sum(dim=-1)


class Chooser(Part, ABC):
    """What a table_policy policy acts with."""

    noise_width = 0

    @abstractmethod
    def choose(self, states: Tensor, noise: Tensor | None) -> Tensor:
        """The likeliest actions or, given standard normal `noise`, sampled ones."""


class DeterministicActor(Chooser):
    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, states: Tensor, *, frozen: bool = False) -> Tensor:
        return self.network(states, frozen=frozen).tanh()

    def choose(self, states: Tensor, noise: Tensor | None) -> Tensor:
        return self(states, frozen=True)


class StochasticActor(Chooser):
    network: Network
    #: The least entropy that it should keep.
    entropy_floor: float

    @abstractmethod
    def sample(
        self, states: Tensor, noise: Tensor, *, frozen: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Actions (M, B, d), differentiable in the weights, and their log densities (M, B)."""

    @abstractmethod
    def log_density(self, states: Tensor, actions: Tensor) -> Tensor: ...


class GaussianActor(StochasticActor):
    """tanh of a Gaussian, whose mean and log deviation are the halves of the network's output."""

    def __init__(self, network: Network, actions: int) -> None:
        self.network = network
        self.noise_width = actions
        self.entropy_floor = -float(actions)

    def sample(
        self, states: Tensor, noise: Tensor, *, frozen: bool = False
    ) -> tuple[Tensor, Tensor]:
        """With noise (M, B, N, d), it draws N actions for each state."""
        mean, log_std = self._normal(states, frozen=frozen)
        if noise.ndim > mean.ndim:
            mean, log_std = mean[:, :, None], log_std[:, :, None]
        raw = mean + log_std.exp() * noise
        return raw.tanh(), squashed_log_density(raw, noise, log_std)

    def log_density(self, states: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self._normal(states, frozen=False)
        raw = actions.clamp(-_INSIDE, _INSIDE).atanh()
        return squashed_log_density(raw, (raw - mean) / log_std.exp(), log_std)

    def choose(self, states: Tensor, noise: Tensor | None) -> Tensor:
        mean, log_std = self._normal(states, frozen=True)
        return torch.tanh(mean if noise is None else mean + log_std.exp() * noise)

    def _normal(self, states: Tensor, *, frozen: bool) -> tuple[Tensor, Tensor]:
        mean, log_std = self.network(states, frozen=frozen).chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE)


class SoftmaxActor(StochasticActor):
    """Its "action" is the vector of probabilities, so expectations are exact and need no noise."""

    def __init__(self, network: Network, actions: int) -> None:
        self.network = network
        self.entropy_floor = 0.1 * math.log(actions)

    def sample(
        self, states: Tensor, noise: Tensor, *, frozen: bool = False
    ) -> tuple[Tensor, Tensor]:
        log_probs = self.network(states, frozen=frozen).log_softmax(dim=-1)
        probs = log_probs.exp()
        return probs, (probs * log_probs).sum(dim=-1)

    def log_density(self, states: Tensor, actions: Tensor) -> Tensor:
        return (actions * self.network(states).log_softmax(dim=-1)).sum(dim=-1)

    def choose(self, states: Tensor, noise: Tensor | None) -> Tensor:
        return self.network(states, frozen=True).softmax(dim=-1)
