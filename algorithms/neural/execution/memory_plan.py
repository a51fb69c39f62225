"""Where a recorded step keeps its tensors: in as few buffers as it can, which stay in the cache."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tag, Tensor, UntypedStorage

from ..training.tree import tree_leaves, tree_map


class Call(NamedTuple):
    """One use of an operator. It either makes new tensors, or changes some of its arguments."""

    operator: Any
    arguments: Sequence[Any]
    options: dict[str, Any]
    made: Sequence[Tensor] = ()
    changed: Sequence[Tensor] = ()

    @property
    def given(self) -> list[Tensor]:
        """The tensors among its arguments."""
        return tree_leaves((self.arguments, self.options))


def without_unused(calls: Sequence[Call], results: Sequence[Tensor]) -> list[Call]:
    """The calls that lead to a result, or to a change in a tensor from outside."""
    temporary = _storages([tensor for call in calls for tensor in call.made])
    needed, kept = _storages(results), []
    for call in reversed(calls):
        written = _storages([*call.made, *call.changed])
        if written & needed or written - temporary:
            needed |= _storages(call.given)
            kept.append(call)
    return kept[::-1]


def in_reused_memory(
    calls: Sequence[Call], results: list[Tensor]
) -> tuple[list[Call], list[Tensor]]:
    """The calls and results, with each new tensor moved to memory that is no longer needed."""
    births = {home: at for at, call in enumerate(calls) for home in _storages(call.made)}
    uses = defaultdict(list)
    for at, call in enumerate(calls):
        for storage in _storages([*call.given, *call.made]):
            uses[storage].append(at)
    for storage in _storages(results):
        uses[storage].append(len(calls))
    homes, needless = _made_at_their_destination(calls, births, uses)
    lent = set(homes)
    free: dict[int, list[UntypedStorage]] = defaultdict(list)
    for at, call in enumerate(calls):
        ending = [x for x in (*call.given, *call.made) if uses[x.untyped_storage()][-1] == at]
        # In the order of the arguments, so that the plan is the same in every process.
        spent = dict.fromkeys(x.untyped_storage() for x in ending)
        spent = {storage: None for storage in spent if storage in births and storage not in lent}
        for tensor in call.made:
            if (storage := tensor.untyped_storage()) in lent:
                continue
            if overwritten := [old for old in spent if _may_overwrite(call, old)]:
                del spent[overwritten[0]]
                homes[storage] = homes[overwritten[0]]
            else:
                spare = free[storage.nbytes()]
                homes[storage] = spare.pop() if spare else storage
        for storage in spent:
            free[storage.nbytes()].append(homes[storage])

    def moved(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if homes.get(storage, storage) is storage:
            return tensor
        place = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.new_empty(0).set_(homes[storage], *place)

    kept = [call for at, call in enumerate(calls) if at not in needless]
    return tree_map(moved, (kept, results))


def _made_at_their_destination(
    calls: Sequence[Call],
    births: dict[UntypedStorage, int],
    uses: dict[UntypedStorage, list[int]],
) -> tuple[dict[UntypedStorage, UntypedStorage], set[int]]:
    """Homes for tensors that are copied to an outside one, and the copies which that saves."""
    homes: dict[UntypedStorage, UntypedStorage] = {}
    needless = set()
    for at, call in enumerate(calls):
        if call.operator is not torch.ops.aten.copy_.default:
            continue
        target, source = call.arguments[:2]
        outside, storage = target.untyped_storage(), source.untyped_storage()
        if outside in births or storage not in births or uses[storage][-1] != at:
            continue
        whole = target.nbytes == outside.nbytes() == storage.nbytes()
        born, last_use = births[storage], max((k for k in uses[outside] if k < at), default=-1)
        in_time = last_use < born or (last_use == born and _may_overwrite(calls[born], outside))
        if whole and in_time and _layout(target) == _layout(source):
            homes[storage] = outside
            needless.add(at)
    return homes, needless


def _may_overwrite(call: Call, storage: UntypedStorage) -> bool:
    """Whether each entry of the call's result depends only on the same entry of `storage`."""
    if Tag.pointwise not in call.operator.tags or len(call.made) != 1:
        return False
    result = call.made[0]
    layouts = {_layout(x) for x in call.given if x.untyped_storage() is storage}
    return layouts == {_layout(result)} and storage.nbytes() == result.untyped_storage().nbytes()


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _storages(tensors: Sequence[Tensor]) -> set[UntypedStorage]:
    return {tensor.untyped_storage() for tensor in tensors}
