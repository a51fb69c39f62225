"""Policies as networks. Continuous actions lie in [−1, 1]."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .action_mask import MaskPenalty, masked
from .critics import at_actions
from .module import Module, Network

LOG_STD_RANGE = (-5.0, 2.0)
# atanh is infinite on the bound, where a dataset's actions often lie.
_MAX_ACTION = 0.999


def normal_log_density(noise: Tensor, log_std: Tensor) -> Tensor:
    """The Gaussian log density of each coordinate, `noise` standard deviations from the mean."""
    return -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)


def squashed_log_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """log p(tanh(raw)), from (…, d) to (…). log(1 − tanh²x) is written so that it can't be −∞."""
    log_jacobian = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return (normal_log_density(noise, log_std) - log_jacobian).sum(dim=-1)


class Actor(Module, ABC):
    """The base class of actors, which map observations to actions.

    A subclass is a frozen dataclass of modules and tensors.
    """

    @property
    def noise_width(self) -> int:
        """The number of standard normal draws that one sampled action needs."""
        return 0

    @abstractmethod
    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        """Choose actions.

        Args:
            states: Observations as a `Batch` holds them.
            noise: Standard normal draws (M, B, `noise_width`), or None for the likeliest action.

        Returns:
            Continuous actions (M, B, d) in [−1, 1], or a score for each discrete action (M, B, A),
                of which the policy takes the highest.
        """


@dataclass(frozen=True, eq=False)
class DeterministicActor(Actor, stored_as="deterministic-actor"):
    """tanh of a network: from states (M, B, width) to actions (M, B, d)."""

    network: Network

    def __call__(self, states: Tensor) -> Tensor:
        return self.network(states).tanh()

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        return self(states)


@dataclass(frozen=True, eq=False)
class StochasticActor(Actor):
    """A distribution over actions for each state."""

    network: Network
    actions: int
    """The width of a continuous action, or the number of discrete ones."""

    @property
    @abstractmethod
    def target_entropy(self) -> float:
        """The entropy toward which its temperature is tuned."""

    @abstractmethod
    def sample(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions (M, B, d), differentiable in the weights, and their log densities (M, B)."""

    @abstractmethod
    def log_prob(self, states: Tensor, actions: Tensor) -> Tensor:
        """log π(a | s) for given actions, shape (M, B)."""

    def cloning_loss(self, states: Tensor, actions: Tensor) -> Tensor:
        """Each transition's loss in behaviour cloning, shape (M, B). By default −log π(a | s)."""
        return -self.log_prob(states, actions)


@dataclass(frozen=True, eq=False)
class GaussianActor(StochasticActor, stored_as="gaussian-actor"):
    """The tanh of a Gaussian, whose mean and log standard deviation a network outputs."""

    @property
    def noise_width(self) -> int:
        return self.actions

    @property
    def target_entropy(self) -> float:
        return -float(self.actions)

    def sample(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """With noise (M, B, N, d), it draws N actions for each state."""
        mean, log_std = self._normal(states)
        if noise.ndim > mean.ndim:
            mean, log_std = mean[:, :, None], log_std[:, :, None]
        raw = mean + log_std.exp() * noise
        return raw.tanh(), squashed_log_density(raw, noise, log_std)

    def log_prob(self, states: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self._normal(states)
        raw = actions.clamp(-_MAX_ACTION, _MAX_ACTION).atanh()
        return squashed_log_density(raw, (raw - mean) / log_std.exp(), log_std)

    def cloning_loss(self, states: Tensor, actions: Tensor) -> Tensor:
        """The squared errors of the mean action, and of the standard deviation about it.

        The likelihood would clone worse. An action on its bound is an outlier before the tanh, and
        pulls the mean far towards that bound. The standard deviation is the one before the tanh, so
        samples near a bound are less spread than the data.
        """
        mean, log_std = self._normal(states)
        errors = actions - mean.tanh()
        std_errors = log_std.exp() - math.sqrt(math.pi / 2) * errors.detach().abs()
        return (errors.square() + std_errors.square()).mean(dim=-1)

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        mean, log_std = self._normal(states)
        return torch.tanh(mean if noise is None else mean + log_std.exp() * noise)

    def _normal(self, states: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.network(states).chunk(2, dim=-1)
        return mean, log_std.clamp(*LOG_STD_RANGE)


@dataclass(frozen=True, eq=False)
class SoftmaxActor(StochasticActor, stored_as="softmax-actor"):
    """A softmax policy. `sample` gives probabilities and −entropy, so expectations are exact."""

    bars: MaskPenalty | None = None
    """The dataset's action mask, if it has one."""

    @property
    def target_entropy(self) -> float:
        return 0.1 * math.log(self.actions)

    def sample(self, states: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self.act(states, None).log_softmax(dim=-1)
        probs = log_probs.exp()
        return probs, (probs * log_probs).sum(dim=-1)

    def log_prob(self, states: Tensor, actions: Tensor) -> Tensor:
        return at_actions(self.act(states, None).log_softmax(dim=-1), actions)

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        """The logits."""
        return masked(self.network(states), self.bars, states)


@dataclass(frozen=True, eq=False)
class GreedyActor(Actor, stored_as="greedy-actor"):
    """An actor that takes the discrete action with the highest output of a network."""

    network: Network
    """The network, with an output for each action."""
    bars: MaskPenalty | None = None
    """`Stack.mask_penalty`, which subtracts a large number from each forbidden action's score."""

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        return masked(self.network(states), self.bars, states)
