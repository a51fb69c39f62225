"""Stacks of networks. Every tensor leads with a member axis M, and members never interact."""

import copy
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ....envs.types import Array
from .layers import perceptron
from .module import Part, stacked

# With no ragged end, vector code treats every weight alike, whatever the size of the stack.
_VECTOR_WIDTH = 64


def as_stack(batch: Array) -> Tensor:
    """A batch of numbered states (N,) or of vectors (N, width), for a stack of one."""
    return torch.tensor(batch, dtype=torch.int64 if batch.ndim == 1 else torch.float32)[None]


class Network(Part):
    """Trainable `weights` are views of one `flat` tensor, so that an update is a few operations."""

    def __init__(self, weights: Sequence[Tensor], constants: Sequence[Tensor] = ()) -> None:
        self.constants = list(constants)
        self._hold(weights)

    def __call__(self, inputs: Tensor, *, frozen: bool = False) -> Tensor:
        """From (M, B, …) to (M, B, outputs). If `frozen`, gradients reach only the inputs."""
        return self.forward(self._frozen if frozen else self.weights, inputs)

    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        """Tensors shaped like the weights, in the layout of `flat`."""
        padding = tensors[0].new_zeros(-sum(t.numel() for t in tensors) % _VECTOR_WIDTH)
        return torch.cat([*(t.reshape(-1) for t in tensors), padding])

    def state(self) -> Iterator[Tensor]:
        yield self.flat

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._hold(self._frozen)
        return twin

    def member(self, index: int) -> Self:
        alone = copy.copy(self)
        alone.constants = [c[index : index + 1].cpu().clone() for c in self.constants]
        alone._hold([w[index : index + 1].cpu() for w in self._frozen])
        return alone

    def chosen(self, members: Tensor) -> Self:
        """A stack of these members alone."""
        fewer = copy.copy(self)
        fewer.constants = [constant[members] for constant in self.constants]
        fewer._hold([weight[members] for weight in self._frozen])
        return fewer

    def move_toward(self, other: "Network", rate: float) -> None:
        self.flat.lerp_(other.flat, rate)

    def limit_norms(self, limit: float) -> None:
        """Shrink any weight matrix, but no bias, whose norm has passed `limit`."""
        for matrix in self._frozen[::2]:
            norms = torch.linalg.vector_norm(matrix, dim=(1, 2), keepdim=True)
            matrix.mul_(limit / norms.clamp(min=limit))

    def predict(self, inputs: Array) -> Array:
        """The outputs of a stack of one, for a batch in NumPy."""
        return self(as_stack(inputs), frozen=True)[0].double().numpy()

    def _hold(self, weights: Sequence[Tensor]) -> None:
        self.flat = self.flatten(weights)
        edges = np.cumsum([0, *(w.numel() for w in weights)]).tolist()
        self._frozen = [
            self.flat[first:end].view(w.shape)
            for w, (first, end) in zip(weights, pairwise(edges), strict=True)
        ]
        # `data` shares memory but no version counter, so one network's update doesn't invalidate
        # graphs that used only its earlier outputs.
        self.weights = [w.data.requires_grad_() for w in self._frozen]


def initial_layers(
    widths: Sequence[int], rngs: Sequence[np.random.Generator], device: torch.device
) -> list[Tensor]:
    """A weight (M, in, out) and a bias (M, 1, out) for each layer, uniform within ±1/√in."""
    return [
        stacked([rng.uniform(-1, 1, (rows, out)) / math.sqrt(width) for rng in rngs], device)
        for width, out in pairwise(widths)
        for rows in (width, 1)
    ]


def rows_at(table: Tensor, states: Tensor) -> Tensor:
    """Rows of each member's (S, width) table: the product with one-hot states, done cheaply."""
    members, size, width = table.shape
    rows = states + size * torch.arange(members, device=states.device)[:, None]
    return table.reshape(-1, width).index_select(0, rows.view(-1)).view(members, -1, width)


class Perceptron(Network):
    def __init__(
        self, widths: Sequence[int], rngs: Sequence[np.random.Generator], device: torch.device
    ) -> None:
        self._outputs = widths[-1]
        # With a single output, a stack of one would take another routine, which rounds otherwise.
        super().__init__(initial_layers([*widths[:-1], max(self._outputs, 2)], rngs, device))

    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        return perceptron(weights, inputs)[..., : self._outputs]


class MLP(Network):
    """Constants: the centre and spread that standardise its inputs."""

    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        centre, spread = self.constants
        return perceptron(weights, (inputs - centre) / spread)


class OneHotMLP(Network):
    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        return perceptron(weights[2:], (rows_at(weights[0], inputs) + weights[1]).relu_())


class Table(Network):
    def limit_norms(self, limit: float) -> None:
        """Its norm grows with the number of states, so each entry is limited on its own."""
        self.flat.clamp_(-limit, limit)

    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        return rows_at(weights[0], inputs)


class GivenLinear(Network):
    """Constants: the feature table, transposed to (d, S·A)."""

    def __init__(
        self, weights: Sequence[Tensor], constants: Sequence[Tensor], actions: int
    ) -> None:
        super().__init__(weights, constants)
        self.actions = actions

    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        values = (weights[0] * self.constants[0]).sum(dim=1)
        return rows_at(values.view(len(values), -1, self.actions), inputs)


class FourierLinear(Network):
    """Constants: centre, frequencies, phases, and a (K, K) change of basis for the weights."""

    def forward(self, weights: Sequence[Tensor], inputs: Tensor) -> Tensor:
        centre, frequencies, phases, basis = self.constants
        waves = torch.baddbmm(phases, inputs - centre, frequencies).cos_()
        return torch.bmm(waves, torch.bmm(basis, weights[0]))
