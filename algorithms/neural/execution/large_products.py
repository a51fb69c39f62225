"""Large matrix products by oneDNN, which uses AVX-512 on AMD's CPUs too, where BLAS does not."""

from collections.abc import Callable

import torch
from torch import Tensor

from .memory_plan import Call

_FEWEST_MULTIPLICATIONS = 2**23  # for one member. With fewer, the call costs what it saves
_PRODUCTS = (torch.ops.aten.bmm.default, torch.ops.aten.baddbmm.default)


def by_onednn(call: Call) -> Callable[[], None] | None:
    """A function that does what `call` does, but for rounding, if that is a large product."""
    if call.operator not in _PRODUCTS or call.options or not _is_quicker():
        return None
    (*bias, left, right), (result,) = call.arguments, call.made
    large = left.shape[1:].numel() * right.shape[2] >= _FEWEST_MULTIPLICATIONS
    if not (large and len(right) and right.dtype == torch.float32 and _dense(right[0])):
        return None
    biases = bias[0].expand_as(result) if bias else [None] * len(result)
    members = list(zip(left, right.mT, biases, result, strict=True))
    linear = torch.ops.mkldnn._linear_pointwise.default

    def multiply() -> None:
        for rows, columns, own_bias, out in members:
            product = linear(rows, columns, None, "none", [], "")
            if own_bias is None:
                out.copy_(product)
            else:
                torch.add(product, own_bias, out=out)

    return multiply


def _is_quicker() -> bool:
    """With AVX2 alone, BLAS is as quick or quicker."""
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(has_onednn) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _dense(matrix: Tensor) -> bool:
    return matrix.is_contiguous() or matrix.mT.is_contiguous()
