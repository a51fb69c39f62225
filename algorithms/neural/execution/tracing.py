"""Recording a function's operators once, to replay them without its Python or autograd.

It does for a CPU what a CUDA graph does for a GPU. Every tensor keeps its address, so a replay
allocates nothing and takes no views.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..training.tree import tree_leaves, tree_map

_aten = torch.ops.aten
_UNREPEATABLE = {Tag.data_dependent_output, Tag.dynamic_output_shape, Tag.nondeterministic_seeded}
#: These read only the shape of their argument.
_BY_SHAPE = (_aten.ones_like, _aten.zeros_like, _aten.full_like, _aten.new_zeros, _aten.new_full)
_COPIES = (_aten.clone, _aten._to_copy)


def traced(function: Callable[[], Sequence[Tensor]]) -> Callable[[], Sequence[Tensor]]:
    """Call `function`, and return one that repeats its operators on the same tensors.

    Each repeat writes over the results of the last.
    """
    with _Recorder() as recorder:
        results = [result.detach() for result in function()]

    def replay() -> Sequence[Tensor]:
        with torch.inference_mode():
            for action in recorder.actions:
                action()
        return results

    return replay


class _Recorder(TorchDispatchMode):
    """Notes each operator that computes something, those of backward passes among them."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.actions: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its compiler, which takes longer than a short run

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if _UNREPEATABLE.intersection(operator.tags) and not _indexes_by_number(
            operator, arguments
        ):
            raise ValueError(f"{operator} draws random numbers, or reads a tensor's values")
        result = operator(*arguments, **(options := options or {}))
        if operator.is_view or Tag.inplace_view in operator.tags:
            return result
        given, made = tree_map(Tensor.detach, ((arguments, options), tree_leaves(result)))
        read = {tensor.untyped_storage() for tensor in tree_leaves(given)}
        if operator._schema.is_mutable:
            self.actions.append(partial(operator, *given[0], **given[1]))
        elif len(made) == 1 and (not read or operator.overloadpacket in _BY_SHAPE):  # a constant
            self.actions.append(partial(made[0].copy_, made[0].clone()))
        elif not any(tensor.untyped_storage() in read for tensor in made):  # else it is a view
            self.actions.append(_writing_to(made, operator, *given))
        return result


def _indexes_by_number(operator: Any, arguments: Any) -> bool:
    """Indexing gives a shape that depends on values only if an index is a mask."""
    return operator is _aten.index.Tensor and all(
        index.dtype != torch.bool for index in tree_leaves(arguments[1])
    )


def _writing_to(
    made: Sequence[Tensor], operator: Any, arguments: Sequence[Any], options: dict[str, Any]
) -> Callable[[], object]:
    """The call, with its results written to the tensors that it made."""
    if operator.overloadpacket in _COPIES:
        return partial(made[0].copy_, arguments[0])
    if found := _out_variant(operator):
        variant, names = found
        return partial(variant, *arguments, **options, **dict(zip(names, made, strict=True)))

    def compute_and_copy() -> None:
        for place, result in zip(made, tree_leaves(operator(*arguments, **options)), strict=True):
            place.copy_(result)

    return compute_and_copy


@cache
def _out_variant(operator: Any) -> tuple[Any, list[str]] | None:
    """The operator's overload that writes to given tensors, and the names of those."""
    wanted = [(each.name, each.type) for each in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        parameters = variant._schema.arguments
        outs = [each for each in parameters if each.is_out]
        same = [(each.name, each.type) for each in parameters if not each.is_out] == wanted
        if same and outs and all(isinstance(each.type, torch.TensorType) for each in outs):
            return variant, [each.name for each in outs]
    return None
