"""Multi-layer perceptrons, on vectors or on numbered states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .layers import normalised, perceptron, unpacked
from .linear import rows_at
from .module import Network, flattened, limited_norm, stacked


@dataclass(frozen=True, eq=False)
class MLP(Network, stored_as="mlp"):
    """Affine layers with ReLU between them. Its inputs are vectors, or indices for one-hot ones."""

    #: The widths of the input, of each hidden layer, and of the output.
    widths: tuple[int, ...]
    #: Whether each hidden layer is normalised, after its ReLU.
    layer_norm: bool

    def forward(self, weights: Tensor, inputs: Tensor) -> Tensor:
        if inputs.is_floating_point():
            return perceptron(weights, inputs, self.widths, self.layer_norm)
        matrix, bias = unpacked(weights, self.widths[:2])
        hidden = (rows_at(matrix.mT, inputs) + bias.mT).relu()
        if self.layer_norm:
            hidden = normalised(hidden, 2)[0]
        rest = flattened(unpacked(weights, self.widths)[2:])
        return perceptron(rest, hidden, self.widths[1:], self.layer_norm)

    def _clipped(self, weights: Tensor, limit: float) -> Tensor:
        """Each matrix is limited on its own, and biases are free."""
        parts = [part.flatten(1) for part in unpacked(weights, self.widths)]
        return flattened([p if k % 2 else limited_norm(p, limit) for k, p in enumerate(parts)])


def initial_weights(
    widths: Sequence[int],
    rngs: Sequence[np.random.Generator],
    device: torch.device,
    one_hot: bool = False,
) -> Tensor:
    """A network for each generator, shape (N, P), uniform within ±1/√(the inputs that are lit)."""
    parts = []
    for layer, (size, out) in enumerate(pairwise(widths)):
        for rows, lit in ((size, 1 if one_hot and layer == 0 else size), (1, size)):
            draws = [rng.uniform(-1, 1, (rows, max(out, 2)))[:, :out].T for rng in rngs]
            parts.append(stacked(np.array(draws) / math.sqrt(lit), device))
    return flattened(parts)
