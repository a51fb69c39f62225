"""Action values as networks, each with a slowly following target."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .module import Part
from .networks import Network
from .values import ValueScale


class Critics(Part):
    """K critics. From states (M, B, width) and actions (M, B, d) to values (K, M, B)."""

    def __init__(self, networks: Sequence[Network], scale: ValueScale, target_rate: float) -> None:
        self.networks = list(networks)
        self.scale = scale
        self._targets = [network.clone() for network in networks]
        self._target_rate = target_rate

    def __call__(self, states: Tensor, actions: Tensor, *, frozen: bool = False) -> Tensor:
        return self.scale(self.outputs(states, actions, frozen=frozen))

    def outputs(self, states: Tensor, actions: Tensor, *, frozen: bool = False) -> Tensor:
        """What the networks give, before it is scaled to a value."""
        return self._outputs(self.networks, states, actions, frozen)

    def first(self, states: Tensor, actions: Tensor) -> Tensor:
        """The first critic alone, frozen, for an actor to climb. Shape (M, B)."""
        return self.scale(self._outputs(self.networks[:1], states, actions, True)[0])

    def lowest(self, states: Tensor, actions: Tensor) -> Tensor:
        """The least of the critics, frozen. Shape (M, B)."""
        return self(states, actions, frozen=True).amin(dim=0)

    def targets(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.scale(self._outputs(self._targets, states, actions, True))

    def refresh_targets(self) -> None:
        for target, network in zip(self._targets, self.networks, strict=True):
            target.move_toward(network, self._target_rate)

    def _outputs(
        self, networks: Sequence[Network], states: Tensor, actions: Tensor, frozen: bool
    ) -> Tensor:
        inputs = torch.cat([states, actions], dim=-1)
        return torch.stack([network(inputs, frozen=frozen)[..., 0] for network in networks])


class DiscreteCritics(Critics):
    """An action is a vector of probabilities, which is one-hot for a logged action."""

    def _outputs(
        self, networks: Sequence[Network], states: Tensor, actions: Tensor, frozen: bool
    ) -> Tensor:
        return torch.stack([(n(states, frozen=frozen) * actions).sum(dim=-1) for n in networks])


def squared_error(values: Tensor, backups: Tensor) -> Tensor:
    """Each critic's mean (Q − y)², summed. values (K, M, B); backups (M, B); the result (M,)."""
    return (values - backups).square().mean(dim=-1).sum(dim=0)


def repeated(states: Tensor, times: int) -> Tensor:
    """From (M, B, width) to (M, B · times, width), to pair each state with many actions."""
    return states[:, :, None].expand(-1, -1, times, -1).flatten(1, 2)
