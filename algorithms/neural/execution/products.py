"""Small matrix products as sums, which Inductor compiles to faster code than BLAS has for them.

BLAS repacks both matrices and is called through PyTorch's dispatcher, which at these sizes takes a
third of the time. On some CPUs it also leaves AVX-512 unused.
"""

import torch
from torch import Tensor

# Inductor fuses this many sums into one loop, where they keep both of a core's multipliers busy.
_SUMS = 8
_SHORT_SUM = 24  # with no more terms than this, the CPU overlaps consecutive sums by itself


def product_by_sums(left: Tensor, right: Tensor) -> Tensor:
    """A decomposition of `torch.bmm` in float32, with one sum for each block of `left`'s rows."""
    if left.dtype != torch.float32:
        return NotImplemented  # type: ignore[no-any-return]
    sums = _SUMS if left.shape[2] > _SHORT_SUM else 1
    blocks = torch.split(_stored(left), max(left.shape[1] // sums, 1), dim=1)
    right = _stored(right)
    return torch.cat([(block[..., None] * right[:, None]).sum(dim=2) for block in blocks], dim=1)


def _stored(matrix: Tensor) -> Tensor:
    """The matrix with contiguous rows. Inductor would otherwise recompute it for every term."""
    matrix = matrix.contiguous()
    return matrix.as_strided(matrix.shape, matrix.stride())
