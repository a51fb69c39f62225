"""The stacked trainer: one loop that updates many independent members at once."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ....envs.policy import Policy
from ...agent import Run
from ..modules.module import Part
from .checkpoint import Checkpoint
from .config import Plan
from .optimiser import Optimiser
from .replay import Batch, Replay

#: Named values of shape (M,).
Metrics = dict[str, Tensor]
_Step = Callable[[Tensor, Tensor], Metrics]

_BLOCK = 50  # steps whose random draws are made together
_REPORTS = 10
_STEPS_BEFORE_CAPTURE = 3


class Trainee(Part, ABC):
    """A stack's networks, and one method's rule for updating them."""

    #: Optimisers whose rate falls linearly to 0, so that the last policy isn't left to batch noise.
    annealed: Sequence[Optimiser] = ()
    #: How many standard normal draws `Batch.noise` holds for each row.
    noise_width = 0
    #: Which kind of step is due, as given by `phase_at`.
    phase = ""

    def phase_at(self, step: int) -> str:
        return ""

    @abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """One step. On a GPU each phase is recorded and replayed: change tensors in place only."""


class Learner(Trainee):
    @abstractmethod
    def policy(self, member: int) -> Policy: ...


def train(
    learner: Learner, runs: Sequence[Run], plan: Plan, checkpoint: Checkpoint
) -> list[Policy]:
    take_steps(learner, runs, plan, checkpoint, partial(_report, learner, runs))
    return [learner.policy(member) for member in range(len(runs))]


def take_steps(
    learner: Trainee,
    runs: Sequence[Run],
    plan: Plan,
    checkpoint: Checkpoint | None = None,
    report: Callable[[int, Metrics], None] | None = None,
) -> None:
    replay = Replay(runs, plan.batch_size, learner.noise_width)

    def update(rows: Tensor, noise: Tensor) -> Metrics:
        metrics = learner.update(replay.batch(rows, noise))
        return {name: value.detach() for name, value in metrics.items()}

    on_gpu = torch.device(runs[0].device).type == "cuda"
    phases: dict[str, _Step] = defaultdict(lambda: _Captured(update) if on_gpu else update)
    report_steps = {plan.steps * k // _REPORTS for k in range(1, _REPORTS + 1)}
    restored = checkpoint.restore(learner) if checkpoint else 0
    latest: Metrics = {}
    for done in range(0, plan.steps, _BLOCK):
        # Drawn for restored blocks too, which brings the random streams to where they were.
        rows, noises = replay.draw_rows(_BLOCK), replay.draw_noise(_BLOCK)
        if done < restored:
            continue
        for optimiser in learner.annealed if plan.anneal else ():
            optimiser.scale_rate(1 - done / plan.steps)
        end = min(done + _BLOCK, plan.steps)
        for step, drawn, noise in zip(range(done + 1, end + 1), rows, noises, strict=False):
            learner.phase = learner.phase_at(step)
            latest |= phases[learner.phase](drawn, noise)
            if report and step in report_steps:
                report(step, latest)
        if checkpoint:
            checkpoint.save_if_due(learner, end, last=end == plan.steps)


def _report(learner: Learner, runs: Sequence[Run], step: int, metrics: Metrics) -> None:
    for member, run in enumerate(runs):
        if run.callback is not None:
            own = {name: float(values[member]) for name, values in metrics.items()}
            run.report(step, learner.policy(member), **own)


class _Captured:
    """A step as a CUDA graph: one launch in place of hundreds, and no waiting on the host."""

    def __init__(self, update: _Step) -> None:
        self._update = update
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Metrics:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:
            return self._update(*inputs)  # lets cuBLAS allocate its state
        if self._calls == _STEPS_BEFORE_CAPTURE + 1:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph):
                self._metrics = self._update(*self._inputs)
        for held, tensor in zip(self._inputs, inputs, strict=True):
            held.copy_(tensor)
        self._graph.replay()
        return self._metrics
