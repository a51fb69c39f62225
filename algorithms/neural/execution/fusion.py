"""Compilation of a whole stack's training step for a GPU, with PyTorch's Inductor.

Importing this module loads Inductor, which takes seconds.
"""

from collections.abc import Generator
from itertools import islice
from typing import Any

import torch
from torch._inductor.choices import InductorChoices
from torch._inductor.virtualized import V

from ..modules.layers import ALIGNED
from .flat_step import FlatStep, Program, RecordingError, detached_copy, operator_graph

_OPTIONS: dict[str, Any] = {
    # Kernels chosen by timing could differ between processes, and so round differently on resuming.
    "deterministic": True,
    "benchmark_epilogue_fusion": False,
    "shape_padding": False,
    # This enables Triton's matrix product, into which a bias and a ReLU can be fused.
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "ATEN,TRITON",
    "prologue_fusion": False,
}
_MIN_TILE = 16
# For each precision: the largest block sizes (M, N, K), the warps, and the pipeline's stages.
_TILES = {torch.float32: (128, 64, 32, 4, 3), torch.bfloat16: (128, 64, 64, 4, 3)}


def fused(step: FlatStep) -> Program:
    """Compile `step.in_place` into fused kernels, and check its metrics against eager mode.

    Raises:
        RecordingError: If Inductor fails, or the fused step's metrics differ from the eager step's.
    """
    with RecordingError.explaining("fused"):
        step.checked(*step.example)
        graph = operator_graph(step.in_place, [*map(detached_copy, step.example)], ALIGNED)
        with V.set_choices_handler(_ProductsByShape()):
            program = torch._inductor.compile(graph, [*step.example], options=_OPTIONS)
        return step.verified(lambda leaves: list(program(*leaves)))


class _ProductsByShape(InductorChoices):
    """A rule that chooses each matrix product's kernel by its shape and layout, not by timing."""

    def get_template_configs(
        self, kernel_inputs: Any, templates: list[Any], op_name: str, kwarg_overrides: Any = None
    ) -> list[Any]:
        triton = [template for template in templates if template.uid == "triton::bmm"]
        if triton and _suits_triton(kernel_inputs):
            tile = {triton[0].uid: _tile(kernel_inputs.mnk_hinted(), kernel_inputs.dtype())}
            return super().get_template_configs(kernel_inputs, triton, op_name, tile)
        return super().get_template_configs(kernel_inputs, templates[:1], op_name, kwarg_overrides)

    def get_ktc(self, *arguments: Any, **options: Any) -> Generator[Any, None, None]:
        """Only the first of a kernel's configurations, since `_tile` makes them all the same."""
        yield from islice(super().get_ktc(*arguments, **options), 1)


def _suits_triton(product: Any) -> bool:
    """Whether Triton's kernel is faster than cuBLAS's for this product.

    In float32 it is only if the inner dimension is short, or is contiguous in both operands.
    """
    if product.dtype() != torch.float32:
        return product.dtype() in _TILES
    left, right = product.strides_hinted()
    return bool(left[-1] == right[-2] == 1 or product.mnk_hinted()[2] <= _MIN_TILE)


def _tile(shape: tuple[int, int, int], dtype: torch.dtype) -> dict[str, int]:
    """The configuration of Triton's kernel for a product of shape (M, N, K)."""
    (*limits, warps, stages), depth = _TILES[dtype], shape[2]
    m, n, k = (
        min(max(1 << (size - 1).bit_length(), _MIN_TILE), limit)
        for size, limit in zip(shape, limits, strict=True)
    )
    sizes = {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "EVEN_K": depth % k == 0}
    return sizes | {"num_warps": warps, "num_stages": min(stages, -(-depth // k))}
