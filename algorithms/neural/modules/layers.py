"""Stacks of ReLU layers, with the backward pass written out, which is where the time goes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# BLAS is several times slower on a product with fewer columns than this than on its transpose.
_NARROW = 16


def perceptron(layers: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Affine layers, each a weight and a bias, with ReLU between them and none after the last."""
    if inputs.requires_grad or layers[0].requires_grad:
        outputs: Tensor = _Layers.apply(inputs, *layers)  # type: ignore[no-untyped-call]
        return outputs
    return _activations(layers, inputs)[-1]


def _activations(layers: Sequence[Tensor], inputs: Tensor) -> list[Tensor]:
    """The input of each layer, and the last one's output."""
    seen = [inputs]
    for weight, bias in zip(layers[::2], layers[1::2], strict=True):
        if len(seen) > 1:
            seen[-1].relu_()
        if weight.shape[-1] < _NARROW:
            seen.append(torch.baddbmm(bias.mT, weight.mT.contiguous(), seen[-1].mT).mT.contiguous())
        else:
            seen.append(torch.baddbmm(bias, seen[-1], weight))
    return seen


class _Layers(torch.autograd.Function):
    """One node for the whole network, whose ReLU gradients are taken in place."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, *layers: Tensor) -> Tensor:
        *seen, outputs = _activations(layers, inputs)
        context.save_for_backward(*seen, *layers[::2])
        return outputs

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = context.saved_tensors, context.needs_input_grad
        depth, flow = len(saved) // 2, given[0].contiguous()
        gradients: list[Tensor | None] = [None] * len(needed)
        for k in reversed(range(depth)):
            seen, weight = saved[k], saved[depth + k]
            if needed[2 * k + 1]:
                narrow = weight.shape[-1] < _NARROW
                gradients[2 * k + 1] = flow.mT.bmm(seen).mT if narrow else seen.mT.bmm(flow)
                gradients[2 * k + 2] = flow.sum(dim=1, keepdim=True)
            if k > 0:
                flow = flow.bmm(weight.mT)
                torch.ops.aten.threshold_backward.grad_input(flow, seen, 0, grad_input=flow)
            elif needed[0]:
                gradients[0] = flow.bmm(weight.mT)
        return tuple(gradients)
