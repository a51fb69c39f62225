"""Three ways to execute a learner's step: eagerly, compiled for the CPU, or as a CUDA graph."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...settings import EagerTrainingWarning
from .compiler import CantCompile, Program, compiled, wants_compiling
from .config import Settings
from .flat_step import FlatStep, in_phase
from .learner import Learner, Metrics
from .replay import Batch, each_batch
from .stack import Stack
from .tree import member_of, tree_leaves, tree_map, with_leaves

#: From a state, T batches, the settings and T phases, to the new state and the latest metrics.
Executor = Callable[[Any, Batch, Settings, Sequence[str]], tuple[Any, Metrics]]
_STEPS_BEFORE_CAPTURE = 3


def executor_for(learner: Learner[Any], stack: Stack, steps: int) -> Executor:
    """The choice never depends on the size of the stack, since it decides how sums are rounded."""
    if stack.device.type == "cuda":
        return _Captured(learner)
    if stack.device.type == "cpu" and wants_compiling(steps):
        return _Compiled(learner)
    return _Eager(learner)


def _by_member(leaves: Sequence[Tensor], axis: int) -> list[tuple[Tensor, ...]]:
    return list(zip(*(torch.split(leaf, 1, axis) for leaf in leaves), strict=True))


class _Eager:
    """The whole stack at once, which shares out the cost of each operator's call."""

    def __init__(self, learner: Learner[Any]) -> None:
        self._learner = learner

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        latest: Metrics = {}
        by_phase = {phase: in_phase(settings, phase) for phase in set(phases)}
        with torch.enable_grad():
            for batch, phase in zip(each_batch(batches), phases, strict=True):
                state, metrics = self._learner.step(state, batch, by_phase[phase])
                latest |= metrics
        return tree_map(Tensor.detach, (state, latest))


class _Compiled:
    """One member at a time, so that its weights stay in the cache, and one program serves any M."""

    def __init__(self, learner: Learner[Any]) -> None:
        self._learner = learner
        self._programs: dict[str, tuple[FlatStep, Program]] = {}
        self._fallback: Executor | None = None

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        self._compile_new_phases(state, batches, settings, phases)
        if self._fallback:
            return self._fallback(state, batches, settings, phases)
        state_leaves = [leaf.detach().contiguous() for leaf in tree_leaves(state)]
        batch_leaves = [
            x if x[0, 0].is_contiguous() else x.contiguous() for x in tree_leaves(batches)
        ]
        members = zip(
            _by_member(state_leaves, 0),
            _by_member(batch_leaves, 1),
            _by_member(tree_leaves(settings), 0),
            strict=True,
        )
        states, reports = zip(*(self._run(*own, phases) for own in members), strict=True)
        for index in {k for phase in set(phases) for k in self._programs[phase][0].changed}:
            state_leaves[index] = torch.cat([own[index] for own in states])
        metrics = {name: torch.cat([own[name] for own in reports]) for name in reports[0]}
        return with_leaves(state, state_leaves), metrics

    def _run(
        self,
        state: Sequence[Tensor],
        batches: Sequence[Tensor],
        settings: Sequence[Tensor],
        phases: Sequence[str],
    ) -> tuple[list[Tensor], Metrics]:
        """One member's steps."""
        state, latest = list(state), Metrics()
        for phase, *batch in zip(phases, *(leaf.unbind() for leaf in batches), strict=True):
            step, program = self._programs[phase]
            outputs = program([*state, *batch, *settings])
            for index, output in zip(step.changed, outputs, strict=False):
                state[index] = output
            latest.update(zip(step.metric_names, outputs[len(step.changed) :], strict=True))
        return state, latest

    def _compile_new_phases(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> None:
        for phase in phases:
            if phase not in self._programs and not self._fallback:
                example = state, tree_map(lambda leaf: leaf[0], batches), in_phase(settings, phase)
                step = FlatStep(self._learner, *member_of(example, 0))
                try:
                    self._programs[phase] = step, compiled(step)
                except CantCompile as cause:
                    message = f"{cause}, so training is not compiled, and takes longer"
                    warnings.warn(message, EagerTrainingWarning, stacklevel=1)
                    self._fallback = _Eager(self._learner)


class _Captured:
    """Each phase as a CUDA graph: one launch in place of hundreds, and no waiting on the host.

    A graph reads and writes fixed buffers, so the inputs are copied in, and the state out.
    """

    def __init__(self, learner: Learner[Any]) -> None:
        self._learner = learner
        self._buffers: list[list[Tensor]] = []
        self._replays: dict[str, Callable[[], Metrics]] = {}

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        steps = [tree_leaves(batch) for batch in each_batch(batches)]
        given = tree_leaves(state), steps[0], tree_leaves(settings)
        self._buffers = self._buffers or [[x.detach().clone() for x in part] for part in given]
        held_state, held_batch, held_settings = self._buffers
        _copy([*held_state, *held_settings], [*given[0], *given[2]])
        latest: Metrics = {}
        for leaves, phase in zip(steps, phases, strict=True):
            _copy(held_batch, leaves)
            if phase not in self._replays:
                example = state, with_leaves(batches, leaves), in_phase(settings, phase)
                self._replays[phase] = self._capture(FlatStep(self._learner, *example))
            latest |= self._replays[phase]()
        return tree_map(Tensor.clone, (with_leaves(state, held_state), latest))

    def _capture(self, step: FlatStep) -> Callable[[], Metrics]:
        inputs = [buffer for part in self._buffers for buffer in part]

        def update() -> Metrics:
            outputs = step(*inputs)
            _copy([inputs[index] for index in step.changed], outputs)
            return dict(zip(step.metric_names, outputs[len(step.changed) :], strict=True))

        for _ in range(_STEPS_BEFORE_CAPTURE):
            step(*inputs)  # lets cuBLAS allocate its state. Being pure, it changes nothing
        return cuda_graph(update)


def cuda_graph(update: Callable[[], Metrics]) -> Callable[[], Metrics]:
    """Record what `update` does, without doing it, and return a function that does it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        metrics = update()

    def replay() -> Metrics:
        graph.replay()
        return metrics

    return replay


def _copy(buffers: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for buffer, value in zip(buffers, values, strict=False):
        buffer.copy_(value.detach())
