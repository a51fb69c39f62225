"""What networks, optimisers and learners have in common: they can be saved, and split by member."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def stacked(arrays: ArrayLike, device: torch.device) -> Tensor:
    """One array for each member, as a float32 tensor."""
    return torch.tensor(np.asarray(arrays), dtype=torch.float32, device=device).contiguous()


class Part:
    """A piece of a stack. It holds parts, lists of them, member-first tensors and constants."""

    def state(self) -> Iterator[Tensor]:
        """Every tensor that training changes."""
        for value in vars(self).values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Part):
                    yield from item.state()

    def member(self, index: int) -> Self:
        """A copy of one member, on the CPU, as a stack of one."""
        alone = copy.copy(self)
        vars(alone).update({name: _of_member(value, index) for name, value in vars(self).items()})
        return alone


class Held(Part):
    """A tensor that is no weight, yet changes in place from step to step."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def state(self) -> Iterator[Tensor]:
        yield self.tensor


def _of_member(value: Any, index: int) -> Any:
    if isinstance(value, Part):
        return value.member(index)
    if isinstance(value, Tensor):
        return value[index : index + 1].detach().to("cpu", copy=True)
    return [_of_member(item, index) for item in value] if isinstance(value, list) else value
