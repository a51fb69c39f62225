"""Batches of ReLU networks, in the shapes that fuse best on a GPU.

A large stack's step is bound by memory traffic, so each choice here saves a pass over the
activations, or keeps a product on the tensor cores. Autograd takes the gradient.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_ALIGNMENT = 16  # products of other widths fall to much slower kernels


def aligned_perceptron(
    layers: Sequence[Tensor],
    inputs: Tensor,
    norm: Callable[[Tensor], Tensor] | None,
    dtype: torch.dtype,
) -> Tensor:
    """Affine layers with ReLU between them, from (N, B, inputs) to (N, B, outputs).

    Args:
        layers: Each layer's matrix (N, out, in), and then its bias (N, out, 1).
        inputs: The rows, shape (N, B, in).
        norm: What follows each ReLU, if anything.
        dtype: The precision of the hidden layers. The output layer's is always the inputs'.
    """
    *hidden_layers, output_layer = zip(layers[::2], layers[1::2], strict=True)
    hidden = inputs
    for depth, (weight, bias) in enumerate(hidden_layers, 1):
        if depth == 1:  # as a column of the product, the bias gets its gradient with no extra pass
            hidden = _padded([hidden, torch.ones_like(hidden[..., :1])], dim=2)
            weight = _padded([weight, bias], dim=2)
        hidden = hidden.to(dtype) @ weight.to(dtype).mT
        hidden = (hidden if depth == 1 else hidden + bias.mT.to(dtype)).relu()
        hidden = norm(hidden.to(inputs.dtype)) if norm else hidden
    return _output(*output_layer, hidden.to(inputs.dtype))


def _output(weight: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
    if (width := weight.shape[1]) == 1:
        return (hidden * weight).sum(dim=2, keepdim=True) + bias
    return (hidden @ _padded([weight], dim=1).mT)[..., :width] + bias.mT


def _padded(parts: list[Tensor], dim: int) -> Tensor:
    """The tensors joined along `dim`, and then zeros up to an aligned width."""
    shape = list(parts[0].shape)
    shape[dim] = -sum(part.shape[dim] for part in parts) % _ALIGNMENT
    return torch.cat([*parts, parts[0].new_zeros(shape)], dim)
