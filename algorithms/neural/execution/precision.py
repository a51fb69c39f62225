"""The precision in which a training step takes its matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..modules.layers import BFLOAT16


@contextmanager
def products_in(precision: str) -> Iterator[None]:
    """On a GPU, "float32" is TensorFloat-32, as it is in JAX. The caller's choice is put back."""
    cuda, token = torch.backends.cuda.matmul, BFLOAT16.set(precision == "bfloat16")
    before, cuda.fp32_precision = cuda.fp32_precision, "tf32"
    try:
        yield
    finally:
        BFLOAT16.reset(token)
        cuda.fp32_precision = before
