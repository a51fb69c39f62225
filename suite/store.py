"""Finished runs, one file each, so that an interrupted experiment loses only unfinished work."""

import hashlib
import inspect
import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from .. import algorithms, envs
from ..algorithms import Agent
from ..envs.errors import InputError
from ..envs.files import write_atomically
from ..envs.logged import UnreadLog
from . import curves, jobs
from .experiment import TaskEntry
from .jobs import Outcome

_FORMAT_VERSION = 1
_PACKAGES = ("pessibench", "torch", "numpy", "scipy", "gymnasium", "icu-sepsis", "mujoco")


def package_versions() -> dict[str, str]:
    return {name: found.version for name in _PACKAGES for found in distributions(name=name)}


def run_key(
    task: TaskEntry, agent: Agent, data_hash: str, seed: int, device: str, with_curve: bool
) -> str:
    """A digest of all that a run's result depends on, its code included."""
    simulator = repr(task.task.simulator) if isinstance(task.task, UnreadLog) else None
    config = [task.task.name, task.source, simulator, agent.name, agent.model_dump(mode="json")]
    parts = [
        _FORMAT_VERSION,
        config,
        data_hash,
        seed,
        device,
        with_curve,
        _code_digest(type(agent)),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Store:
    def __init__(self, results: Path) -> None:
        self._folder = results.resolve() / ".cells"
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / ".gitignore", "*\n")

    def load(self, key: str) -> Outcome | None:
        path = self._folder / f"{key}.json"
        if not path.exists():
            return None
        try:
            return Outcome(**json.loads(path.read_bytes())["outcome"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete it to redo that run") from error

    def save(self, key: str, outcome: Outcome) -> None:
        record = {"format_version": _FORMAT_VERSION, "outcome": asdict(outcome)}
        write_atomically(self._folder / f"{key}.json", json.dumps(record))

    def stack_folder(self, keys: Iterable[str]) -> Path:
        """Where the stack that makes these runs keeps its state until they are stored."""
        return self._folder / f"stack-{hashlib.sha256(' '.join(keys).encode()).hexdigest()[:32]}"

    def drop_stack(self, keys: Iterable[str]) -> None:
        shutil.rmtree(self.stack_folder(keys), ignore_errors=True)


@cache
def _code_digest(agent: type[Agent]) -> str:
    digest = hashlib.sha256(json.dumps(package_versions()).encode())
    for package in (envs, algorithms):
        for path in sorted(Path(inspect.getfile(package)).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    digest.update((inspect.getsource(jobs) + inspect.getsource(curves)).encode())
    for ancestor in agent.__mro__[: agent.__mro__.index(Agent)]:
        try:
            digest.update(Path(inspect.getfile(ancestor)).read_bytes())
        except (OSError, TypeError):  # typed at a prompt: edits can't be seen, so reuse nothing
            digest.update(os.urandom(16))
    return digest.hexdigest()
