"""Batches of ReLU networks, with the backward pass written out, which is where the time goes.

Inside, activations are (N, width, B). BLAS is several times slower on a product with few columns
than on one with few rows, and in this layout a narrow layer has few rows.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from . import products
from .aligned import aligned_perceptron
from .module import flattened
from .products import Then

#: Whether the step is being traced for the compiler, which fuses what eager code does in place.
COMPILING = ContextVar("compiling", default=False)
#: Whether that compiler can build the kernel in products.py.
OWN_PRODUCTS = ContextVar("own_products", default=False)
#: Whether that compiler is fusing a whole stack for a GPU.
ALIGNED = ContextVar("aligned", default=False)
#: Whether the products of wide layers are taken in bfloat16. Weights stay in float32.
BFLOAT16 = ContextVar("bfloat16", default=False)
_LEAST_ROUNDED = 128  # of a product's three sizes. Below it, the casts cost more than they save
_LAYER_NORM_EPSILON = 1e-5


def unpacked(weights: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """Views of flat `weights` (N, P): each layer's matrix (N, out, in) and bias (N, out, 1)."""
    layout = _layout(tuple(widths))
    if COMPILING.get() or weights.requires_grad:  # the views below are slow to differentiate
        sizes = [rows * columns for _, rows, columns in layout]
        parts = weights.split_with_sizes([*sizes, weights.shape[1] - sum(sizes)], dim=1)
        return [part.view(-1, *shape) for part, (_, *shape) in zip(parts, layout, strict=False)]
    count, stride, start = weights.shape[0], weights.stride(0), weights.storage_offset()
    return [
        weights.as_strided((count, rows, columns), (stride, columns, 1), start + first)
        for first, rows, columns in layout
    ]


@cache
def _layout(widths: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """Where each matrix and bias starts among the flat weights, and its rows and columns."""
    shapes = [shape for size, out in pairwise(widths) for shape in ((out, size), (out, 1))]
    firsts = accumulate((rows * columns for rows, columns in shapes), initial=0)
    return [(first, *shape) for first, shape in zip(firsts, shapes, strict=False)]


def perceptron(weights: Tensor, inputs: Tensor, widths: Sequence[int], layer_norm: bool) -> Tensor:
    """Affine layers with ReLU between them, from (N, B, widths[0]) to (N, B, widths[-1])."""
    if ALIGNED.get():
        norm = (lambda hidden: normalised(hidden, 2)[0]) if layer_norm else None
        dtype = torch.bfloat16 if BFLOAT16.get() else inputs.dtype
        return aligned_perceptron(unpacked(weights, widths), inputs, norm, dtype)
    # Eagerly, a layer norm's backward pass takes as many operators by hand as by autograd.
    if (COMPILING.get() or not layer_norm) and (inputs.requires_grad or weights.requires_grad):
        outputs: Tensor = _Perceptron.apply(weights, inputs, widths, layer_norm)  # type: ignore[no-untyped-call]
        return outputs
    return _activations(unpacked(weights, widths), inputs, layer_norm)[0][-1]


def normalised(hidden: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Layer norm, and its divisor. It has no scale or shift, which the next layer would absorb."""
    centred = hidden - hidden.mean(dim, keepdim=True)
    spread = (centred.square().mean(dim, keepdim=True) + _LAYER_NORM_EPSILON).sqrt()
    return centred * spread.reciprocal() if COMPILING.get() else centred / spread, spread


def _activations(
    layers: Sequence[Tensor], inputs: Tensor, layer_norm: bool
) -> tuple[list[Tensor], list[tuple[Tensor, Tensor]]]:
    """Layers' inputs (N, width, B), then the output (N, B, width). Norms' inputs and divisors."""
    seen, norms, last = [inputs.mT], [], len(layers) - 2
    for k in range(0, len(layers), 2):
        seen.append(outputs := _affine(layers[k], layers[k + 1], seen[-1], relu=k < last))
        if layer_norm and k < last:
            seen[-1], spread = normalised(outputs, 1)
            norms.append((outputs, spread))
    seen[-1] = seen[-1].mT if COMPILING.get() else seen[-1].mT.contiguous()
    return seen, norms


def _affine(weight: Tensor, bias: Tensor, inputs: Tensor, *, relu: bool) -> Tensor:
    if not COMPILING.get() and weight.shape[1] > 1 and not _is_rounded(weight, inputs):
        outputs = torch.baddbmm(bias, weight, inputs)
    elif _fuses(weight, inputs, then := Then.ADD_BIAS_AND_RELU if relu else Then.ADD_BIAS):
        return _fused(weight, inputs, bias, then)
    else:
        outputs = _product(weight, inputs) + bias
    return outputs.relu_() if relu else outputs


def _through_relu(weight: Tensor, flow: Tensor, activations: Tensor) -> Tensor:
    """The gradient before a ReLU, from that after the layer which follows it."""
    if _fuses(weight.mT, flow, Then.MASK):
        return _fused(weight.mT, flow, activations.contiguous(), Then.MASK)
    flow = _product(weight.mT, flow)
    if COMPILING.get():
        return flow.where(activations > 0, 0.0)
    torch.ops.aten.threshold_backward.grad_input(flow, activations, 0, grad_input=flow)
    return flow


def _through_norm(flow: Tensor, normed: Tensor, activations: Tensor, spread: Tensor) -> Tensor:
    """The gradient before a ReLU and its layer norm, from that after them."""
    flow = flow - flow.mean(1, keepdim=True) - normed * (flow * normed).mean(1, keepdim=True)
    return (flow * spread.reciprocal()).where(activations > 0, 0.0)


def _is_rounded(left: Tensor, right: Tensor) -> bool:
    return BFLOAT16.get() and min(*left.shape[1:], right.shape[2]) >= _LEAST_ROUNDED


def _fuses(left: Tensor, right: Tensor, then: Then) -> bool:
    return OWN_PRODUCTS.get() and products.suits(left, right, then) and not _is_rounded(left, right)


def _fused(left: Tensor, right: Tensor, extra: Tensor, then: Then) -> Tensor:
    result: Tensor = products.product(left, right, extra, int(then))
    return result


def _product(left: Tensor, right: Tensor) -> Tensor:
    (count, rows, inner), columns = left.shape, right.shape[2]
    if _is_rounded(left, right):
        return torch.bmm(left.bfloat16(), right.bfloat16()).float()
    if _fuses(left, right, Then.NOTHING):
        return _fused(left, right, left, Then.NOTHING)
    if inner == 1:
        return left * right
    if columns < rows and columns % 16:
        return _product(right.mT, left.mT).mT
    if COMPILING.get():
        return torch.mm(left[0], right[0])[None] if count == 1 else torch.bmm(left, right)
    if rows == 1:  # for which a stack of one would take another routine, that rounds differently
        return torch.bmm(torch.cat([left, left], dim=1), right)[:, :1]
    return torch.bmm(left, right)


class _Perceptron(torch.autograd.Function):
    """One node for the whole network, whose ReLU gradients are taken in place."""

    @staticmethod
    def forward(
        context: Any, weights: Tensor, inputs: Tensor, widths: Sequence[int], layer_norm: bool
    ) -> Tensor:
        context.layers, context.widths = unpacked(weights.detach(), widths), widths
        seen, context.norms = _activations(context.layers, inputs.detach(), layer_norm)
        *context.seen, outputs = seen
        context.save_for_backward(weights, inputs)
        return outputs

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        seen, norms, needed = context.seen, context.norms, context.needs_input_grad
        if torch.is_grad_enabled():  # a second derivative will follow, so autograd must see it all
            weights, inputs = context.saved_tensors
            wanted = [x for x, need in zip((weights, inputs), needed, strict=False) if need]
            outputs = _activations(unpacked(weights, context.widths), inputs, bool(norms))[0][-1]
            found = iter(torch.autograd.grad(outputs, wanted, given[0], create_graph=True))
            return tuple(next(found) if need else None for need in needed)
        flow, gradients = given[0].mT.contiguous(), list[Tensor]()
        for k in reversed(range(len(seen))):
            if needed[0]:
                gradients[:0] = _product(flow, seen[k].mT), flow.sum(dim=2)
            if k > 0 and norms:
                flow = _product(context.layers[2 * k].mT, flow)
                flow = _through_norm(flow, seen[k], *norms[k - 1])
            elif k > 0:
                flow = _through_relu(context.layers[2 * k], flow, seen[k])
            elif needed[1]:
                flow = _product(context.layers[0].mT, flow)
        of_inputs = flow.mT.contiguous() if needed[1] else None
        return flattened(gradients) if needed[0] else None, of_inputs, None, None
