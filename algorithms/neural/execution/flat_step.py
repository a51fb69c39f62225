"""A learner's step as a function of plain tensors, which is what a compiler or a graph records."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..modules.layers import COMPILING
from ..training.config import Settings
from ..training.learner import Learner
from ..training.replay import Batch
from ..training.tree import tree_leaves, with_leaves

#: A recorded `FlatStep`.
Program = Callable[[list[Tensor]], list[Tensor]]


class CantRecord(Exception):
    """A step can't be traced or compiled. The message says why."""

    @classmethod
    @contextmanager
    def explaining(cls, action: str) -> Iterator[None]:
        """Turn any failure into this. PyTorch's warnings of its own deprecations are dropped."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except torch.OutOfMemoryError:  # a smaller stack is the cure for that
            raise
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            raise cls(f"a step can't be {action} ({summary})") from error


class _KeepingValuesInTensors(TorchFunctionMode):
    """No recorder sees these ways out of a tensor, and would take what they give for constants."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise ValueError(f"it reads a tensor's values, with {function.__name__}")
        return function(*arguments, **(options or {}))


def in_phase(settings: Settings, phase: str) -> Settings:
    return Settings(**vars(settings), phase=phase)


def own_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().clone()


class FlatStep:
    """From the tensors of (state, batch, settings), to the changed state's and the metrics."""

    def __init__(self, learner: Learner[Any], state: Any, batch: Batch, settings: Settings) -> None:
        self._learner, self._arguments = learner, (state, batch, settings)
        #: Tensors of the right shapes.
        self.example = [*map(own_copy, tree_leaves(self._arguments))]
        #: Known after a call: the index in the state of each tensor that it gives back.
        self.changed: list[int] = []
        #: Known after a call: the names of the tensors that follow those.
        self.metric_names: list[str] = []

    def __call__(self, *leaves: Tensor) -> list[Tensor]:
        state, batch, settings = with_leaves(self._arguments, leaves)
        before = tree_leaves(state)
        with torch.enable_grad():
            state, metrics = self._learner.step(state, batch, settings)
        after = tree_leaves(state)
        if [leaf.shape for leaf in after] != [leaf.shape for leaf in before]:
            raise ValueError("a step must return a state with the structure and shapes that it got")
        self.changed = [k for k, leaf in enumerate(after) if leaf is not before[k]]
        self.metric_names = list(metrics)
        outputs = [*(after[k] for k in self.changed), *metrics.values()]
        return [output.detach().contiguous() for output in outputs]

    def in_place(self, *leaves: Tensor) -> list[Tensor]:
        """Write the new state over the old, and return the metrics."""
        held = {leaf.untyped_storage() for leaf in leaves}
        # An output may be an old leaf under a new name, which the copying would overwrite.
        outputs = [x.clone() if x.untyped_storage() in held else x for x in self(*leaves)]
        for index, output in zip(self.changed, outputs, strict=False):
            leaves[index].copy_(output)
        return outputs[len(self.changed) :]

    def checked(self, *leaves: Tensor) -> list[Tensor]:
        """What a call gives, or else `ValueError` if it takes values out to Python or NumPy."""
        with _KeepingValuesInTensors():
            return self(*leaves)


def operator_graph(
    step: Callable[..., list[Tensor]], example: list[Tensor], *flags: ContextVar[bool]
) -> torch.fx.GraphModule:
    """The operators that the step runs on the example with `flags` set, and its backward pass's."""
    from torch.fx.experimental.proxy_tensor import make_fx

    tokens = [flag.set(True) for flag in (COMPILING, *flags)]
    try:
        graph = make_fx(lambda *leaves: step(*leaves))(*example)
    finally:
        for token in tokens:
            token.var.reset(token)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph
