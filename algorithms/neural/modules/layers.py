"""The layers of N multi-layer perceptrons at once, on batches of size B."""

from collections.abc import Sequence
from contextvars import ContextVar
from itertools import pairwise

import torch
from torch import Tensor

from . import aligned

ALIGNED = ContextVar("aligned", default=False)
"""Whether the step is being compiled for a GPU, which needs aligned matrix sizes."""
BLOCKED = ContextVar("blocked", default=False)
"""Whether the step is being compiled for a CPU, whose products must fit in its cache."""
BFLOAT16 = ContextVar("bfloat16", default=False)
"""Whether the matrix products of wide layers use bfloat16. Weights stay in float32."""
MIN_BFLOAT16_SIZE = 128  # if any dimension is smaller, the casts cost more than they save
_BLOCK_SIZE = 256
_LAYER_NORM_EPSILON = 1e-5


def layer_views(weights: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """Views of flat `weights` (N, P): each layer's matrix (N, out, in) and bias (N, out, 1)."""
    shapes = [shape for size, out in pairwise(widths) for shape in ((out, size), (out, 1))]
    sizes = [rows * columns for rows, columns in shapes]
    parts = weights.split_with_sizes([*sizes, weights.shape[1] - sum(sizes)], dim=1)
    return [part.view(-1, *shape) for part, shape in zip(parts, shapes, strict=False)]


def perceptron(weights: Tensor, inputs: Tensor, widths: Sequence[int], layer_norm: bool) -> Tensor:
    """Apply N ReLU networks with flat `weights`, from (N, B, widths[0]) to (N, B, widths[-1])."""
    blocks, rest = divmod(inputs.shape[1], _BLOCK_SIZE)
    if BLOCKED.get() and blocks > 2 and not rest:  # each block gets its own copy of the network
        copies = weights[:, None].expand(-1, blocks, -1).flatten(0, 1)
        outputs = perceptron(
            copies, inputs.reshape(len(copies), _BLOCK_SIZE, -1), widths, layer_norm
        )
        return outputs.view(*inputs.shape[:2], -1)
    *views, last_weight, last_bias = layer_views(weights, widths)
    for k, (weight, bias) in enumerate(zip(views[::2], views[1::2], strict=True)):
        if ALIGNED.get():
            layer = aligned.hidden_layer if k else aligned.input_layer
            inputs = layer(weight, bias, inputs, torch.bfloat16 if BFLOAT16.get() else weight.dtype)
        else:
            inputs = _linear(weight, bias, inputs).relu()
        if layer_norm:
            inputs = normalised(inputs.to(weights.dtype))
    if ALIGNED.get():
        return aligned.output_layer(last_weight, last_bias, inputs)
    return _linear(last_weight, last_bias, inputs).contiguous()


def normalised(hidden: Tensor) -> Tensor:
    """Layer normalisation. It has no learnt scale or shift, which the next layer would absorb."""
    centred = hidden - hidden.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + _LAYER_NORM_EPSILON).rsqrt()


def _linear(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """A linear layer for a CPU, whose outputs lie in memory as (N, out, B).

    The long axis B is then the one that is vectorised, however narrow the layer is.
    """
    inputs = inputs.mT
    # With a matrix-vector routine, a stack of one would round differently from a larger one.
    if weight.shape[1] == 1:
        products = (weight.mT * inputs).sum(dim=1, keepdim=True)
    elif weight.shape[2] == 1:
        products = weight * inputs
    elif BFLOAT16.get() and min(*weight.shape[1:], inputs.shape[2]) >= MIN_BFLOAT16_SIZE:
        products = torch.bmm(weight.bfloat16(), inputs.bfloat16())
    else:
        products = torch.bmm(weight, inputs)
    return (products + bias).mT
