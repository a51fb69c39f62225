"""Executors, which run a block of training steps eagerly, compiled, or as a CUDA graph."""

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
from .flat_step import FlatStep, Program, RecordingError, detached_copy, in_phase

Executor = Callable[[Any, Batch, Settings, Sequence[str]], tuple[Any, Metrics]]
"""A function from (state, T batches, settings, T phases) to the new state and latest metrics."""
Replayer = Callable[[], Sequence[Tensor]]
"""A function that takes one step in fixed buffers, and returns its metrics."""
Recorder = Callable[[FlatStep, Sequence[Tensor]], Replayer]
"""A function that records a step on its buffers, and leaves their values unchanged."""
_WARM_UP_STEPS = 3


def executor_for(learner: Learner[Any], stack: Stack, steps: int) -> Executor:
    """The executor for a run of `steps` steps, which falls back to slower ones if it has to.

    Executors round differently, so the choice never depends on the size of the stack.
    """
    is_supported = stack.device.type in ("cpu", "cuda")
    mode = compile_mode(steps, discrete=stack.discrete) if is_supported else "never"
    choices: list[tuple[Executor, str]]
    if stack.device.type == "cuda":
        choices = [
            (_Replayed(learner, _capture_fused), "training is not fused"),
            (_Replayed(learner, _capture), "training is not a CUDA graph"),
        ]
        # With tabular states, fused kernels would sum gradients in a nondeterministic order.
        mode = "trace" if mode == "always" and stack.scaling.moments is None else mode
    else:
        choices = [(_Compiled(learner), "training is not compiled")]
    skipped = {"always": 0, "trace": 1, "never": len(choices)}[mode]
    return _WithFallbacks([*choices[skipped:], (_Eager(learner), "")])


class _WithFallbacks:
    """A chain of executors, in which one that can't record the step falls back to the next.

    Each is paired with the warning to give when it fails, which may be empty.
    """

    def __init__(self, choices: list[tuple[Executor, str]]) -> None:
        self._choices = choices

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        while True:
            try:
                return self._choices[0][0](state, batches, settings, phases)
            except RecordingError as cause:
                if consequence := self._choices.pop(0)[1]:
                    message = f"{cause}, so {consequence}, and takes longer"
                    warnings.warn(message, EagerTrainingWarning, stacklevel=1)


class _Eager:
    """An executor that calls the step on the whole stack, which amortises PyTorch's overhead."""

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
    """An executor that runs compiled code on a CPU, for one member at a time.

    A member's weights then stay in the CPU's cache, and one program serves stacks of any size.
    """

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
        state_leaves = [*map(detached_copy, tree_leaves(state))]  # the programs overwrite them
        batch_leaves = [
            x if x[0, 0].is_contiguous() else x.contiguous() for x in tree_leaves(batches)
        ]
        members = zip(
            _by_member(state_leaves, 0),
            _by_member(batch_leaves, 1),
            _by_member(tree_leaves(settings), 0),
            strict=True,
        )
        reports = [self._run(*member, phases) for member in members]
        metrics = {name: torch.cat([report[name] for report in reports]) for name in reports[0]}
        return with_leaves(state, state_leaves), metrics

    def _run(
        self,
        state: Sequence[Tensor],
        batches: Sequence[Tensor],
        settings: Sequence[Tensor],
        phases: Sequence[str],
    ) -> Metrics:
        """Take one member's steps in place, and return its latest metrics."""
        latest = Metrics()
        for phase, *batch in zip(phases, *(leaf.unbind() for leaf in batches), strict=True):
            step, program = self._programs[phase]
            latest.update(zip(step.metric_names, program([*state, *batch, *settings]), strict=True))
        return latest


def _by_member(leaves: Sequence[Tensor], axis: int) -> list[Sequence[Tensor]]:
    """Each member's slice of every leaf, where `axis` is the members' axis."""
    return list(zip(*(torch.split(leaf, 1, axis) for leaf in leaves), strict=True))


class _Replayed:
    """An executor that records each phase's step the first time it is due, and then replays it.

    A recording reads and writes fixed buffers, so each call overwrites the last one's state.
    """

    def __init__(self, learner: Learner[Any], record: Recorder) -> None:
        self._learner, self._record = learner, record
        self._buffers: list[list[Tensor]] = []
        self._replays: dict[str, tuple[FlatStep, Replayer]] = {}

    def __call__(
        self, state: Any, batches: Batch, settings: Settings, phases: Sequence[str]
    ) -> tuple[Any, Metrics]:
        steps = list(zip(*(leaf.unbind() for leaf in tree_leaves(batches)), strict=True))
        arguments = tree_leaves(state), steps[0], tree_leaves(settings)
        self._buffers = self._buffers or [[*map(detached_copy, part)] for part in arguments]
        state_buffers, batch_buffers, _ = self._buffers
        inputs = [buffer for part in self._buffers for buffer in part]
        _copy(inputs, [leaf.detach() for part in arguments for leaf in part])
        for phase in dict.fromkeys(phases):
            if phase not in self._replays:
                example = state, with_leaves(batches, batch_buffers), in_phase(settings, phase)
                step = FlatStep(self._learner, *example)
                self._replays[phase] = step, self._record(step, inputs)
        latest: Metrics = {}
        for leaves, phase in zip(steps, phases, strict=True):
            _copy(batch_buffers, leaves)
            step, replay = self._replays[phase]
            latest.update(zip(step.metric_names, replay(), strict=True))
        return with_leaves(state, state_buffers), tree_map(Tensor.clone, latest)


def _capture(step: FlatStep, inputs: Sequence[Tensor]) -> Replayer:
    """Capture the step as a CUDA graph, which launches hundreds of kernels in one call."""
    with RecordingError.explaining("captured"):
        return cuda_graph(lambda: step.in_place(*inputs), lambda: step.checked(*step.example))


def _capture_fused(step: FlatStep, inputs: Sequence[Tensor]) -> Replayer:
    """Compile the step into fused kernels, and capture those as a CUDA graph."""
    from .fusion import fused

    in_place = fused(step)
    with RecordingError.explaining("captured"):
        return cuda_graph(lambda: in_place([*inputs]), lambda: in_place([*step.example]))


def cuda_graph(update: Replayer, warm_up: Callable[[], object]) -> Replayer:
    """Capture `update` without running it, and return a function that replays it."""
    # cuBLAS and autograd initialise on first use, which must happen outside the default stream.
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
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
