"""The floating-point precision of a training step's matrix products."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from ..modules.layers import BFLOAT16, MIN_BFLOAT16_SIZE


def default_precision(hidden: Sequence[int], device: str) -> str:
    """The precision for networks with these hidden widths: bfloat16 where a CPU is faster in it."""
    is_wide = max(hidden, default=0) >= MIN_BFLOAT16_SIZE
    is_native = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return "bfloat16" if is_wide and is_native else "float32"


@contextmanager
def products_in(precision: str) -> Iterator[None]:
    """Set the precision of matrix products, as an agent's `precision` names it, until exit.

    A GPU uses TensorFloat-32, as JAX does by default, unless that name is "ieee".
    """
    cuda, token = torch.backends.cuda.matmul, BFLOAT16.set(precision == "bfloat16")
    previous, cuda.fp32_precision = cuda.fp32_precision, "ieee" if precision == "ieee" else "tf32"
    try:
        yield
    finally:
        BFLOAT16.reset(token)
        cuda.fp32_precision = previous
