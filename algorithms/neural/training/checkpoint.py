"""Checkpoints of a stack, from which a long run resumes with bit-identical results."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

import torch

from ....envs.envelope import pack, unpack
from ....envs.errors import InputError
from ....envs.files import write_atomically
from ...agent import Agent
from ...provenance.fingerprint import UntrackedCodeError, checkpoint_code, data_digest
from ...provenance.reads import is_recording_reads, recorded_reads
from ...provenance.relocation import current_reads, project_folders
from ...run import Run
from ...timing import charge, training_clock
from .learner import Metrics, State
from .tree import tree_leaves, with_leaves

SECONDS_BETWEEN_SAVES = 60.0
_FORMAT_VERSION = 4
_METRIC = "metric "
_CONSTANTLY = ContextVar("saving_constantly", default=False)
_MUST_STOP = ContextVar[Callable[[], bool]]("must_stop", default=lambda: False)


class Stopped(BaseException):
    """Training was stopped on request, after its state was saved.

    It is a `BaseException`, so that an agent's `except Exception` can't hide it.
    """


@contextmanager
def stopping_when(condition: Callable[[], bool]) -> Iterator[None]:
    """A context in which a stack saves and raises `Stopped` soon after `condition` holds."""
    token = _MUST_STOP.set(condition)
    try:
        yield
    finally:
        _MUST_STOP.reset(token)


@contextmanager
def saving_constantly() -> Iterator[None]:
    """A context in which a stack saves at every opportunity, so that short runs resume too."""
    token = _CONSTANTLY.set(True)
    try:
        yield
    finally:
        _CONSTANTLY.reset(token)


class Checkpoint:
    """A stack's file in the runs' `checkpoints` folder, named by a digest of its code and inputs.

    Args:
        agents: Each member's agent, or none if `conditions` identify what is trained.
        runs: Each member's run.
        conditions: Anything else that affects the arithmetic, such as the compiler.
        always: Whether to save the final state even if no save is due, because other stacks follow.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        runs: Sequence[Run],
        conditions: object,
        *,
        always: bool = False,
    ) -> None:
        self._path, self._always, self._saved_at = None, always, monotonic()
        self._began = training_clock()
        if runs[0].checkpoints is None:
            return
        try:
            code = checkpoint_code(type(agents[0])) if agents else ""
        except UntrackedCodeError as cause:
            warnings.warn(f"{cause}, so no checkpoint is read or saved", stacklevel=2)
            return
        inputs = [(data_digest(run.data), run.gamma, run.seed, run.device) for run in runs]
        self._settings = repr(list(agents))
        digest = hashlib.sha256(
            repr((code, self._settings, inputs, conditions)).encode()
        ).hexdigest()[:32]
        self._path = runs[0].checkpoints / f"{digest}.safetensors"

    def restore(self, state: State) -> tuple[int, State, Metrics]:
        """Return the number of steps taken, the state after them, and the latest metrics.

        Training starts from `state` at step 0 if there is no checkpoint, or if a file that the
        user's code read has changed since it was saved.
        """
        self._began = training_clock()
        if self._path is None or not self._path.exists():
            return 0, state, {}
        try:
            header, arrays = unpack(self._path, _FORMAT_VERSION)
            reads, folders = header["reads"], header["folders"]
            if current_reads(reads, folders, project_folders(), self._settings) is None:
                return 0, state, {}
            tensors = {name: torch.tensor(array) for name, array in arrays.items()}
            leaves = [
                torch.empty_like(leaf).copy_(tensors[str(index)])
                for index, leaf in enumerate(tree_leaves(state))
            ]
            metrics = {name: tensors[_METRIC + name] for name in header["metrics"]}
            charge(header["seconds"])
            return header["step"], with_leaves(state, leaves), metrics
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self._path} is damaged, and can't be restored ({error}). "
                "Delete it to train from the start"
            ) from error

    def save_if_due(self, step: int, state: object, metrics: Metrics, *, last: bool) -> None:
        """Save if a minute has passed, or if training must stop. A short run writes nothing."""
        stopping = not last and _MUST_STOP.get()()
        due = _CONSTANTLY.get() or monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if self._path and (stopping or due or (last and (self._always or self._path.exists()))):
            tensors = {str(k): leaf for k, leaf in enumerate(tree_leaves(state))}
            tensors |= {_METRIC + name: values for name, values in metrics.items()}
            arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
            header = {
                "step": step,
                "seconds": training_clock() - self._began,
                "metrics": [*metrics],
                "reads": recorded_reads() if is_recording_reads() else {},
                "folders": project_folders() if is_recording_reads() else {},
            }
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, pack(_FORMAT_VERSION, header, arrays))
            self._saved_at = monotonic()
        if stopping:
            raise Stopped
