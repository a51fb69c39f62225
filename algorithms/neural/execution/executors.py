"""The ways to execute a learner's step: eagerly, traced, compiled, or as a CUDA graph."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...settings import EagerTrainingWarning
from ..training.config import Settings
from ..training.learner import Learner, Metrics
from ..training.replay import Batch, each_batch
from ..training.stack import Stack
from ..training.tree import member_of, tree_leaves, tree_map, with_leaves
from .compiler import compile_mode, compiled
from .flat_step import CantRecord, FlatStep, Program, in_phase, own_copy
from .tracing import traced

#: From a state, T batches, the settings and T phases, to the new state and the latest metrics.
Executor = Callable[[Any, Batch, Settings, Sequence[str]], tuple[Any, Metrics]]
#: Takes one step in fixed buffers, and returns its metrics.
Replayer = Callable[[], Sequence[Tensor]]
#: Makes that from the step and its buffers, which it leaves as they were.
Recorder = Callable[[FlatStep, Sequence[Tensor]], Replayer]
_STEPS_BEFORE_CAPTURE = 3


def executor_for(learner: Learner[Any], stack: Stack, steps: int) -> Executor:
    """The choice never depends on the size of the stack, since it decides how sums are rounded."""
    mode = compile_mode(steps) if stack.device.type in ("cpu", "cuda") else "never"
    choices: list[tuple[Executor, str]]
    if stack.device.type == "cuda":
        choices = [
            (_Replayed(learner, _capture_fused), "training is not fused"),
            (_Replayed(learner, _capture), "training is not a CUDA graph"),
        ]
        # On numbered states, fused gradients would be summed in no fixed order.
        mode = "trace" if mode == "always" and stack.scaling.moments is None else mode
    else:
        choices = [
            (_Compiled(learner), "training is not compiled"),
            (_Replayed(learner, _trace), ""),
        ]
    choices.append((_Eager(learner), ""))
    return _FirstThatWorks(choices[("always", "trace", "never").index(mode) :])


class _FirstThatWorks:
    """Each executor gives way to the next if it can't record the step, and says what is lost."""

    def __init__(self, choices: list[tuple[Executor, str]]) -> None:
        self._choices = choices

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        while True:
            try:
                return self._choices[0][0](state, batches, settings, phases)
            except CantRecord as cause:
                if loss := self._choices.pop(0)[1]:
                    message = f"{cause}, so {loss}, and takes longer"
                    warnings.warn(message, EagerTrainingWarning, stacklevel=1)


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

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        for phase in dict.fromkeys(phases):
            if phase not in self._programs:
                example = state, tree_map(lambda leaf: leaf[0], batches), in_phase(settings, phase)
                step = FlatStep(self._learner, *member_of(example, 0))
                self._programs[phase] = step, compiled(step)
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
        """The steps of one member."""
        state, latest = list(state), Metrics()
        for phase, *batch in zip(phases, *(leaf.unbind() for leaf in batches), strict=True):
            step, program = self._programs[phase]
            outputs = program([*state, *batch, *settings])
            for index, output in zip(step.changed, outputs, strict=False):
                state[index] = output
            latest.update(zip(step.metric_names, outputs[len(step.changed) :], strict=True))
        return state, latest


def _by_member(leaves: Sequence[Tensor], axis: int) -> list[Sequence[Tensor]]:
    return list(zip(*(torch.split(leaf, 1, axis) for leaf in leaves), strict=True))


class _Replayed:
    """Each phase's step is recorded when it is first due, and replayed after that.

    A recording reads and writes fixed buffers, so the next call overwrites the state that it gives.
    """

    def __init__(self, learner: Learner[Any], record: Recorder) -> None:
        self._learner, self._record = learner, record
        self._buffers: list[list[Tensor]] = []
        self._replays: dict[str, tuple[FlatStep, Replayer]] = {}

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        steps = list(zip(*(leaf.unbind() for leaf in tree_leaves(batches)), strict=True))
        given = tree_leaves(state), steps[0], tree_leaves(settings)
        self._buffers = self._buffers or [[*map(own_copy, part)] for part in given]
        held_state, held_batch, _ = self._buffers
        inputs = [buffer for part in self._buffers for buffer in part]
        _copy(inputs, [leaf.detach() for part in given for leaf in part])
        for phase in dict.fromkeys(phases):
            if phase not in self._replays:
                example = state, with_leaves(batches, held_batch), in_phase(settings, phase)
                step = FlatStep(self._learner, *example)
                self._replays[phase] = step, self._record(step, inputs)
        latest: Metrics = {}
        for leaves, phase in zip(steps, phases, strict=True):
            _copy(held_batch, leaves)
            step, replay = self._replays[phase]
            latest.update(zip(step.metric_names, replay(), strict=True))
        return with_leaves(state, held_state), tree_map(Tensor.clone, latest)


def _trace(step: FlatStep, inputs: Sequence[Tensor]) -> Replayer:
    """It is tried on a second state, where it must give an eager step's very bits."""
    before = [*map(own_copy, inputs)]
    try:
        with CantRecord.explaining("traced"):
            replay = traced(lambda: step.in_place(*inputs))
            expected = [*map(own_copy, step.checked(*inputs))]
            found = [*(inputs[index] for index in step.changed), *replay()]
            for one, other in zip(found, expected, strict=True):
                if not torch.allclose(one, other, rtol=0, atol=0, equal_nan=True):
                    raise ValueError("it is not a pure function")
            return replay
    finally:
        _copy(inputs, before)


def _capture(step: FlatStep, inputs: Sequence[Tensor]) -> Replayer:
    """A CUDA graph: one launch in place of hundreds, and no waiting on the host."""
    with CantRecord.explaining("captured"):
        return cuda_graph(lambda: step.in_place(*inputs), lambda: step.checked(*step.example))


def _capture_fused(step: FlatStep, inputs: Sequence[Tensor]) -> Replayer:
    from .fusion import fused

    in_place = fused(step)
    with CantRecord.explaining("captured"):
        return cuda_graph(lambda: in_place([*inputs]), lambda: in_place([*step.example]))


def cuda_graph(update: Replayer, warm_up: Callable[[], object]) -> Replayer:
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

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return metrics

    return replay


def _copy(buffers: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    torch._foreach_copy_(list(buffers), list(values))
