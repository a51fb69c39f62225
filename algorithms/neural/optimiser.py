"""Adam for stacks, and a Lagrange multiplier that it tunes."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .networks import Network
from .parts import Part, stacked


class Optimiser(Part):
    """Adam over some networks. Its update is elementwise, so members stay apart."""

    def __init__(self, networks: Sequence[Network], rate: float, momentum: float = 0.9) -> None:
        self._networks = networks
        self._weights = [weight for network in networks for weight in network.weights]
        self._full_rate = rate
        flats = [network.flat for network in networks]
        on_gpu = flats[0].is_cuda
        # The fused kernel would make a member's weights on the CPU depend on the stack's size.
        self._adam = torch.optim.Adam(
            flats,
            lr=torch.tensor(rate, device=flats[0].device) if on_gpu else rate,
            betas=(momentum, 0.999),
            capturable=on_gpu,
            fused=on_gpu,
        )
        for flat in flats:  # now and not at the first step, so that a checkpoint can fill it
            moments = {name: torch.zeros_like(flat) for name in ("exp_avg", "exp_avg_sq")}
            self._adam.state[flat] = {"step": flat.new_zeros(()), **moments}

    def state(self) -> Iterator[Tensor]:
        for moments in self._adam.state.values():
            yield from moments.values()

    def descend(self, losses: Tensor) -> None:
        """One step down each member's loss."""
        gradients = iter(torch.autograd.grad(losses.sum(), self._weights))
        for network in self._networks:
            network.flat.grad = network.flatten([next(gradients) for _ in network.weights])
        self._adam.step()

    def scale_rate(self, factor: float) -> None:
        group = self._adam.param_groups[0]
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(self._full_rate * factor)
        else:
            group["lr"] = self._full_rate * factor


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
