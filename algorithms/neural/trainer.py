"""The stacked trainer: one loop that updates many independent members at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...envs.policy import Policy
from ..agent import Run
from .networks import Network
from .replay import Batch, Replay

#: Named values of shape (M,).
Metrics = dict[str, Tensor]

_BLOCK = 50  # steps whose random draws are made together
_REPORTS = 10
_STEPS_BEFORE_CAPTURE = 3


class Optimiser:
    """Adam over some networks. Its update is elementwise, so members stay apart."""

    def __init__(self, networks: Sequence[Network], rate: float) -> None:
        self._networks = networks
        self._weights = [weight for network in networks for weight in network.weights]
        self._full_rate = rate
        flats = [network.flat for network in networks]
        on_gpu = flats[0].is_cuda
        # The fused kernel would make a member's weights on the CPU depend on the stack's size.
        self._adam = torch.optim.Adam(
            flats,
            lr=torch.tensor(rate, device=flats[0].device) if on_gpu else rate,
            capturable=on_gpu,
            fused=on_gpu,
        )

    def descend(self, losses: Tensor) -> None:
        """One step down each member's loss."""
        gradients = iter(torch.autograd.grad(losses.sum(), self._weights))
        for network in self._networks:
            network.flat.grad = network.flatten([next(gradients) for _ in network.weights])
        self._adam.step()

    def scale_rate(self, factor: float) -> None:
        group = self._adam.param_groups[0]
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(self._full_rate * factor)
        else:
            group["lr"] = self._full_rate * factor


class Learner(ABC):
    """A stack's networks, and one method's rule for updating them."""

    #: Optimisers whose rate falls linearly to 0, so that the last policy isn't left to batch noise.
    annealed: Sequence[Optimiser] = ()

    @abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """One step. On a GPU it is recorded and replayed, so tensors may only change in place."""

    @abstractmethod
    def policy(self, member: int) -> Policy: ...


def train(learner: Learner, runs: Sequence[Run], steps: int, batch_size: int) -> list[Policy]:
    replay = Replay(runs, batch_size)

    def update(rows: Tensor) -> Metrics:
        return {name: value.detach() for name, value in learner.update(replay.batch(rows)).items()}

    on_gpu = torch.device(runs[0].device).type == "cuda"
    step_once = _Captured(update) if on_gpu else update
    report_steps = {steps * k // _REPORTS for k in range(1, _REPORTS + 1)}
    for done in range(0, steps, _BLOCK):
        for optimiser in learner.annealed:
            optimiser.scale_rate(1 - done / steps)
        for step, rows in enumerate(replay.draw_rows(_BLOCK)[: steps - done], start=done + 1):
            metrics = step_once(rows)
            if step in report_steps:
                _report(learner, runs, step, metrics)
    return [learner.policy(member) for member in range(len(runs))]


def _report(learner: Learner, runs: Sequence[Run], step: int, metrics: Metrics) -> None:
    for member, run in enumerate(runs):
        if run.callback is not None:
            own = {name: float(values[member]) for name, values in metrics.items()}
            run.report(step, learner.policy(member), **own)


class _Captured:
    """A step as a CUDA graph: one launch in place of hundreds, and no waiting on the host."""

    def __init__(self, update: Callable[..., Metrics]) -> None:
        self._update = update
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> Metrics:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:
            return self._update(*inputs)  # lets the optimisers and cuBLAS allocate their state
        if self._calls == _STEPS_BEFORE_CAPTURE + 1:
            self._inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self._graph):
                self._metrics = self._update(*self._inputs)
        for held, tensor in zip(self._inputs, inputs, strict=True):
            held.copy_(tensor)
        self._graph.replay()
        return self._metrics
