"""A learner's step as a function of a flat list of tensors, the form that can be recorded."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..training.config import Settings
from ..training.learner import Learner
from ..training.replay import Batch
from ..training.tree import tree_leaves, with_leaves

Program = Callable[[list[Tensor]], list[Tensor]]
"""A compiled `FlatStep.in_place`."""


class RecordingError(Exception):
    """The error raised when a step can't be compiled, fused or captured."""

    @classmethod
    @contextmanager
    def explaining(cls, action: str) -> Iterator[None]:
        """Re-raise any failure as this error, and silence PyTorch's internal warnings."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except torch.OutOfMemoryError:  # the agent retries with a smaller stack
            raise
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            raise cls(f"a step can't be {action} ({summary})") from error


class _NoConversions(TorchFunctionMode):
    """A mode that forbids converting a tensor to NumPy or to a list.

    A recorder can't see these conversions, and would record their results as constants.
    """

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise ValueError(f"it reads a tensor's values, with {function.__name__}")
        return function(*arguments, **(options or {}))


def in_phase(settings: Settings, phase: str) -> Settings:
    """The hyperparameters with `phase` added, as `Learner.step` receives them."""
    return Settings(**vars(settings), phase=phase)


def detached_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy that shares neither memory nor autograd history with the tensor."""
    return tensor.detach().contiguous().clone()


class FlatStep:
    """`Learner.step` as a function from tensors to tensors.

    Its inputs are the leaves of (state, batch, settings). Its outputs are the leaves of the state
    that the step changed, followed by the metrics.

    Attributes:
        example: Inputs of the right shapes.
        changed: The index in the state of each changed leaf. It is set by the first call.
        metric_names: The names of the metrics, in order. It is set by the first call.
    """

    def __init__(self, learner: Learner[Any], state: Any, batch: Batch, settings: Settings) -> None:
        self._learner, self._arguments = learner, (state, batch, settings)
        self.example = [*map(detached_copy, tree_leaves(self._arguments))]
        self.changed: list[int] = []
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
        """Take a step that overwrites the state's leaves, and return the metrics."""
        storages = {leaf.untyped_storage() for leaf in leaves}
        # An output may alias an input, which the copies below would overwrite.
        outputs = [x.clone() if x.untyped_storage() in storages else x for x in self(*leaves)]
        for index, output in zip(self.changed, outputs, strict=False):
            leaves[index].copy_(output)
        return outputs[len(self.changed) :]

    def checked(self, *leaves: Tensor) -> list[Tensor]:
        """Take a step, and raise `ValueError` if it converts a tensor to NumPy or to a list."""
        with _NoConversions():
            return self(*leaves)

    def verified(self, program: Program) -> Program:
        """Return `program`, or raise `AssertionError` if its metrics aren't the eager step's."""
        actual = program([*map(detached_copy, self.example)])
        expected = self(*self.example)[len(self.changed) :]
        torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.05, equal_nan=True)
        return program


def operator_graph(
    step: Callable[..., list[Tensor]], example: list[Tensor], *flags: ContextVar[bool]
) -> torch.fx.GraphModule:
    """Trace the step's forward and backward operators into a graph, with `flags` set."""
    from torch.fx.experimental.proxy_tensor import make_fx

    tokens = [flag.set(True) for flag in flags]
    try:
        graph = make_fx(lambda *leaves: step(*leaves))(*example)
    finally:
        for token in tokens:
            token.var.reset(token)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph
