"""A stack's state on disk, so that a long run resumes where it stopped, to the bit."""

import hashlib
import warnings
from collections.abc import Sequence
from time import monotonic

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ....envs.errors import InputError
from ....envs.files import write_atomically
from ...agent import Agent, Run
from ...provenance.fingerprint import UnseenCode, checkpoint_code, data_digest
from ..modules.module import Part

SECONDS_BETWEEN_SAVES = 60.0
_FORMAT_VERSION = "1"


class Checkpoint:
    """One file in the runs' `checkpoints` folder, named after the stack's code and inputs."""

    def __init__(self, agent: Agent, runs: Sequence[Run]) -> None:
        self._path = None
        if runs[0].checkpoints is not None:
            try:
                code = checkpoint_code(type(agent))
            except UnseenCode as cause:
                warnings.warn(f"{cause}, so no checkpoint is read or saved", stacklevel=2)
            else:
                given = [(data_digest(run.data), run.gamma, run.seed, run.device) for run in runs]
                digest = hashlib.sha256(repr((code, agent, given)).encode()).hexdigest()[:32]
                self._path = runs[0].checkpoints / f"{digest}.safetensors"
        self._saved_at = monotonic()

    def restore(self, learner: Part) -> int:
        """Load the saved state, if there is one. Returns how many steps it had done."""
        if self._path is None or not self._path.exists():
            return 0
        try:
            with safe_open(self._path, "pt") as file:
                if (found := file.metadata()["format_version"]) != _FORMAT_VERSION:
                    raise ValueError(f"its format is {found}, from a newer pessibench")
                for index, tensor in enumerate(learner.state()):
                    tensor.copy_(file.get_tensor(str(index)))
                return int(file.metadata()["step"])
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self._path} can't be restored ({error}). Delete it to train from the start"
            ) from error

    def save_if_due(self, learner: Part, step: int, *, last: bool) -> None:
        """A stack that ends before its first save is due writes nothing."""
        if self._path is None:
            return
        if monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES or (last and self._path.exists()):
            tensors = {str(k): t.to("cpu", copy=True) for k, t in enumerate(learner.state())}
            self._path.parent.mkdir(parents=True, exist_ok=True)
            metadata = {"format_version": _FORMAT_VERSION, "step": str(step)}
            write_atomically(self._path, save(tensors, metadata))
            self._saved_at = monotonic()
