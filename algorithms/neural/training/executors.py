"""The ways to execute a learner's step: eagerly, traced, compiled, or as a CUDA graph."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...settings import EagerTrainingWarning
from .compiler import compile_mode, compiled
from .config import Settings
from .flat_step import CantRecord, FlatStep, Program, in_phase
from .learner import Learner, Metrics
from .replay import Batch, each_batch
from .stack import Stack
from .tracing import traced
from .tree import member_of, tree_leaves, tree_map, with_leaves

#: From a state, T batches, the settings and T phases, to the new state and the latest metrics.
Executor = Callable[[Any, Batch, Settings, Sequence[str]], tuple[Any, Metrics]]
_STEPS_BEFORE_CAPTURE = 3


def executor_for(learner: Learner[Any], stack: Stack, steps: int) -> Executor:
    """The choice never depends on the size of the stack, since it decides how sums are rounded."""
    if stack.device.type == "cuda":
        return _Captured(learner)
    mode = compile_mode(steps) if stack.device.type == "cpu" else "never"
    if mode == "always":
        return _Compiled(learner)
    return _Traced(learner) if mode == "trace" else _Eager(learner)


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


class _Recorded(ABC):
    """Each phase's step is recorded as a program when it is first due, and replayed after that."""

    #: Whether a program takes one member, or the whole stack.
    by_member: bool

    def __init__(self, learner: Learner[Any]) -> None:
        self._learner = learner
        self._programs: dict[str, tuple[FlatStep, Program]] = {}
        self._fallback: Executor | None = None

    @abstractmethod
    def record(self, step: FlatStep) -> Program:
        """The step as a program, or else `CantRecord`."""

    @abstractmethod
    def fall_back(self, cause: CantRecord) -> Executor:
        """What to use in its place."""

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        self._record_new_phases(state, batches, settings, phases)
        if self._fallback:
            return self._fallback(state, batches, settings, phases)
        state_leaves = [leaf.detach().contiguous() for leaf in tree_leaves(state)]
        one_input = (0, 0) if self.by_member else 0
        batch_leaves = [
            x if x[one_input].is_contiguous() else x.contiguous() for x in tree_leaves(batches)
        ]
        members = zip(
            self._parts(state_leaves, 0),
            self._parts(batch_leaves, 1),
            self._parts(tree_leaves(settings), 0),
            strict=True,
        )
        states, reports = zip(*(self._run(*own, phases) for own in members), strict=True)
        for index in {k for phase in set(phases) for k in self._programs[phase][0].changed}:
            state_leaves[index] = self._joined([own[index] for own in states])
        metrics = {name: self._joined([own[name] for own in reports]) for name in reports[0]}
        return with_leaves(state, state_leaves), metrics

    def _parts(self, leaves: Sequence[Tensor], axis: int) -> list[Sequence[Tensor]]:
        if not self.by_member:
            return [leaves]
        return list(zip(*(torch.split(leaf, 1, axis) for leaf in leaves), strict=True))

    def _joined(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts) if self.by_member else parts[0]

    def _run(
        self,
        state: Sequence[Tensor],
        batches: Sequence[Tensor],
        settings: Sequence[Tensor],
        phases: Sequence[str],
    ) -> tuple[list[Tensor], Metrics]:
        """The steps of one member, or of the whole stack."""
        state, latest = list(state), Metrics()
        for phase, *batch in zip(phases, *(leaf.unbind() for leaf in batches), strict=True):
            step, program = self._programs[phase]
            outputs = program([*state, *batch, *settings])
            for index, output in zip(step.changed, outputs, strict=False):
                state[index] = output
            latest.update(zip(step.metric_names, outputs[len(step.changed) :], strict=True))
        return state, latest

    def _record_new_phases(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> None:
        for phase in phases:
            if phase not in self._programs and not self._fallback:
                example = state, tree_map(lambda leaf: leaf[0], batches), in_phase(settings, phase)
                example = member_of(example, 0) if self.by_member else example
                step = FlatStep(self._learner, *example)
                try:
                    self._programs[phase] = step, self.record(step)
                except CantRecord as cause:
                    self._fallback = self.fall_back(cause)


class _Traced(_Recorded):
    """The whole stack's operators, with no Python between them. It needs no compiler."""

    by_member = False

    def record(self, step: FlatStep) -> Program:
        return traced(step)

    def fall_back(self, cause: CantRecord) -> Executor:
        return _Eager(self._learner)


class _Compiled(_Recorded):
    """One member at a time, so that its weights stay in the cache, and one program serves any M."""

    by_member = True

    def record(self, step: FlatStep) -> Program:
        return compiled(step)

    def fall_back(self, cause: CantRecord) -> Executor:
        message = f"{cause}, so training is not compiled, and takes longer"
        warnings.warn(message, EagerTrainingWarning, stacklevel=1)
        return _Traced(self._learner)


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

        return cuda_graph(update, warm_up=lambda: step(*inputs))  # being pure, it changes nothing


def cuda_graph(
    update: Callable[[], Metrics], warm_up: Callable[[], object]
) -> Callable[[], Metrics]:
    """Record what `update` does, without doing it, and return a function that does it."""
    # cuBLAS and autograd set up their state on first use, which must be off the default stream.
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_STEPS_BEFORE_CAPTURE):
            warm_up()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        metrics = update()

    def replay() -> Metrics:
        graph.replay()
        return metrics

    return replay


def _copy(buffers: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for buffer, value in zip(buffers, values, strict=False):
        buffer.copy_(value.detach())
