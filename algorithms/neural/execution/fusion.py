"""Compiling a whole stack's step for a GPU, with PyTorch's Inductor.

Importing this loads Inductor, which takes seconds.
"""

from collections.abc import Generator
from itertools import islice
from typing import Any

import torch
from torch._inductor.choices import InductorChoices
from torch._inductor.virtualized import V

from ..modules.layers import ALIGNED
from .flat_step import CantRecord, FlatStep, Program, operator_graph, own_copy

_OPTIONS: dict[str, Any] = {
    # Or kernels would be chosen by timing them, and a resumed run could round differently.
    "deterministic": True,
    "benchmark_epilogue_fusion": False,
    "shape_padding": False,
    # This offers Triton's product, into which a bias and a ReLU can be fused.
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "ATEN,TRITON",
    "prologue_fusion": False,
}
_SMALLEST_TILE = 16
#: For each precision: a tile's rows, columns and depth, its warps, and its pipeline's stages.
_TILES = {torch.float32: (128, 64, 32, 4, 3), torch.bfloat16: (128, 64, 64, 4, 3)}


def fused(step: FlatStep) -> Program:
    """`step.in_place` for a whole stack, with its operators joined into few kernels.

    Raises:
        CantRecord: Inductor can't build them here, or their losses are not the step's own.
    """
    with CantRecord.explaining("fused"):
        expected = step.checked(*step.example)[len(step.changed) :]
        graph = operator_graph(step.in_place, [*map(own_copy, step.example)], ALIGNED)
        with V.set_choices_handler(_ProductsByShape()):
            program = torch._inductor.compile(graph, [*step.example], options=_OPTIONS)
        found = program(*map(own_copy, step.example))
        torch.testing.assert_close(list(found), expected, rtol=0.05, atol=0.05, equal_nan=True)
        return lambda leaves: list(program(*leaves))


class _ProductsByShape(InductorChoices):
    """Chooses each matrix product's kernel from its shape and layout, and never by timing."""

    def get_template_configs(
        self, kernel_inputs: Any, templates: list[Any], op_name: str, kwarg_overrides: Any = None
    ) -> list[Any]:
        triton = [template for template in templates if template.uid == "triton::bmm"]
        if triton and _suits_triton(kernel_inputs):
            tile = {triton[0].uid: _tile(kernel_inputs.mnk_hinted(), kernel_inputs.dtype())}
            return super().get_template_configs(kernel_inputs, triton, op_name, tile)
        return super().get_template_configs(kernel_inputs, templates[:1], op_name, kwarg_overrides)

    def get_ktc(self, *arguments: Any, **options: Any) -> Generator[Any, None, None]:
        """A kernel's first configuration alone, since `_tile` makes them all the same."""
        yield from islice(super().get_ktc(*arguments, **options), 1)


def _suits_triton(product: Any) -> bool:
    """In float32 cuBLAS is faster, unless the sum is short or runs along both matrices' rows."""
    if product.dtype() != torch.float32:
        return product.dtype() in _TILES
    left, right = product.strides_hinted()
    return bool(left[-1] == right[-2] == 1 or product.mnk_hinted()[2] <= _SMALLEST_TILE)


def _tile(shape: tuple[int, int, int], dtype: torch.dtype) -> dict[str, int]:
    (*limits, warps, stages), depth = _TILES[dtype], shape[2]
    m, n, k = (
        min(max(1 << (size - 1).bit_length(), _SMALLEST_TILE), limit)
        for size, limit in zip(shape, limits, strict=True)
    )
    sizes = {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "EVEN_K": depth % k == 0}
    return sizes | {"num_warps": warps, "num_stages": min(stages, -(-depth // k))}
