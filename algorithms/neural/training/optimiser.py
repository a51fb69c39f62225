"""Adam for stacks, and a Lagrange multiplier that it tunes."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..modules.module import Part, stacked
from ..modules.networks import Network

_DECAY, _EPSILON = 0.999, 1e-8


class Optimiser(Part):
    """Adam over some networks. Its update is elementwise, so members stay apart.

    PyTorch's own takes seconds to load, and its fused kernel rounds by the size of the stack.
    """

    def __init__(self, networks: Sequence[Network], rate: float, momentum: float = 0.9) -> None:
        self._networks, self._full_rate, self._momentum = networks, rate, momentum
        self._weights = [weight for network in networks for weight in network.weights]
        self._means = [torch.zeros_like(network.flat) for network in networks]
        self._squares = [torch.zeros_like(network.flat) for network in networks]
        # Tensors and not numbers, so that a captured step sees them change.
        flat = networks[0].flat
        self._rate, self._warmth, self._one = (
            flat.new_tensor(rate),
            flat.new_zeros(2),
            flat.new_ones(2),
        )
        self._shares = flat.new_tensor([1 - momentum, 1 - _DECAY])

    def state(self) -> Iterator[Tensor]:
        yield from (self._warmth, *self._means, *self._squares)

    def descend(self, losses: Tensor) -> None:
        """One step down each member's loss."""
        gradients = iter(torch.autograd.grad(losses.sum(), self._weights))
        # 1 − βᵗ for each moment, which corrects for its start at 0.
        of_mean, of_square = self._warmth.lerp_(self._one, self._shares).unbind()
        root = of_square.sqrt()
        floor, slowness = _EPSILON * root, of_mean / (self._rate * root)
        for network, mean, square in zip(self._networks, self._means, self._squares, strict=True):
            gradient = network.flatten([next(gradients) for _ in network.weights])
            mean.lerp_(gradient, 1 - self._momentum)
            square.lerp_(gradient.square_(), 1 - _DECAY)
            spread = torch.sqrt(square, out=gradient).add_(floor).mul_(slowness)
            network.flat.addcdiv_(mean, spread, value=-1)

    def scale_rate(self, factor: float) -> None:
        self._rate.fill_(self._full_rate * factor)


class Multiplier(Part):
    """A positive weight for each member, which grows while its constraint is broken."""

    _LOG_LIMIT = 14.0

    def __init__(self, initial: Sequence[float], rate: float, device: torch.device) -> None:
        self._log = Network([stacked([math.log(value) for value in initial], device)])
        self._optimiser = Optimiser([self._log], rate)

    @property
    def value(self) -> Tensor:
        # The whole padded vector, so that no member falls to a scalar routine, which rounds apart.
        return self._log.flat.exp()[: len(self._log.weights[0])]

    def follow(self, violation: Tensor) -> None:
        self._optimiser.descend(-self._log.weights[0] * violation.detach())
        self._log.flat.clamp_(-self._LOG_LIMIT, self._LOG_LIMIT)
