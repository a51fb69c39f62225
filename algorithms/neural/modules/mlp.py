"""Multi-layer perceptrons, for continuous observations or tabular states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .layers import layer_views, normalised, perceptron
from .linear import embedding_lookup
from .module import Network, flattened, limited_norm, stacked


@dataclass(frozen=True, eq=False)
class MLP(Network, stored_as="mlp"):
    """A multi-layer perceptron with ReLU activations.

    Its inputs are vectors, or integer indices that stand for one-hot vectors.
    """

    widths: tuple[int, ...]
    """The widths of the input, of each hidden layer, and of the output."""
    layer_norm: bool
    """Whether layer normalisation follows each ReLU."""

    def forward(self, weights: Tensor, inputs: Tensor) -> Tensor:
        if inputs.is_floating_point():
            return perceptron(weights, inputs, self.widths, self.layer_norm)
        # On one-hot inputs, the first layer is an embedding lookup.
        matrix, bias = layer_views(weights, self.widths[:2])
        hidden = (embedding_lookup(matrix.mT, inputs) + bias.mT).relu()
        if self.layer_norm:
            hidden = normalised(hidden)
        rest = flattened(layer_views(weights, self.widths)[2:])
        return perceptron(rest, hidden, self.widths[1:], self.layer_norm)

    def _clipped(self, weights: Tensor, limit: float) -> Tensor:
        """Clip the norm of each weight matrix separately, and leave the biases alone."""
        parts = [part.flatten(1) for part in layer_views(weights, self.widths)]
        return flattened([p if k % 2 else limited_norm(p, limit) for k, p in enumerate(parts)])


def initial_weights(
    widths: Sequence[int],
    rngs: Sequence[np.random.Generator],
    device: torch.device,
    one_hot: bool = False,
) -> Tensor:
    """The flat weights of one network for each generator, shape (N, P).

    They are uniform within ±1/√fan_in, as in `torch.nn.Linear`. With `one_hot` inputs, the first
    matrix has a fan-in of 1.
    """
    parts = []
    for layer, (size, out) in enumerate(pairwise(widths)):
        for rows, fan_in in ((size, 1 if one_hot and layer == 0 else size), (1, size)):
            draws = [rng.uniform(-1, 1, (rows, max(out, 2)))[:, :out].T for rng in rngs]
            parts.append(stacked(np.array(draws) / math.sqrt(fan_in), device))
    return flattened(parts)
