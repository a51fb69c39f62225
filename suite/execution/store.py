"""Finished work, one file each, so that an interrupted experiment loses only unfinished work."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...algorithms import Agent
from ...algorithms.provenance.user_code import is_ours
from ...algorithms.registry import code_of
from ...envs.errors import InputError
from ...envs.files import drop_drafts, write_atomically
from ...envs.tasks.logged import UnloadedTask
from ..config.experiment import TaskEntry

_FORMAT_VERSION = 1
_PACKAGES = ("pessibench", "torch", "numpy", "scipy", "gymnasium", "icu-sepsis", "mujoco")
_JOB_FILES = ("execution/jobs.py", "execution/learning_curves.py", "ope/selectors.py", "ope/fqe.py")


def package_versions() -> dict[str, str]:
    return {name: found.version for name in _PACKAGES for found in distributions(name=name)}


def key_of(*parts: object) -> str:
    text = json.dumps([_FORMAT_VERSION, _library_digest(), *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def training_key(task: TaskEntry, agents: Sequence[Agent], *conditions: object) -> str:
    """A digest of all that training these agents on this task depends on, code included."""
    simulator = repr(task.task.simulator) if isinstance(task.task, UnloadedTask) else None
    configs = [[a.name, a.model_dump(mode="json"), _agent_digest(type(a))] for a in agents]
    return key_of(task.task.name, task.source | task.digests, simulator, configs, *conditions)


class Store:
    def __init__(self, results: Path) -> None:
        self._folder = results.resolve() / ".cells"
        self._folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For this process alone. The system frees the lock however the process ends."""
        try:
            held = FileLock(self._folder / "lock").acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"another run is using {self._folder.parent}. Wait for it, or choose another --out"
            ) from error
        with held:
            for folder in (self._folder, self._folder.parent):
                drop_drafts(folder)
            write_atomically(self._folder / ".gitignore", "*\n")
            yield

    def load(self, key: str) -> Any:
        """What was saved under `key`, or None."""
        path = self._folder / f"{key}.json"
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            if record["checksum"] != _checksum(record["content"]):
                raise ValueError("it doesn't match its checksum")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete it to redo that run") from error
        return record["content"]

    def save(self, key: str, content: object) -> None:
        record = {"format_version": _FORMAT_VERSION, "checksum": _checksum(content)}
        write_atomically(self._folder / f"{key}.json", json.dumps(record | {"content": content}))

    def stack_folder(self, keys: Iterable[str]) -> Path:
        """Where the stack that makes these runs keeps its state until they are stored."""
        return self._folder / f"stack-{_checksum(list(keys))}"

    def drop_stack(self, keys: Iterable[str]) -> None:
        shutil.rmtree(self.stack_folder(keys), ignore_errors=True)


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def files_digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


@cache
def _library_digest() -> str:
    suite = Path(__file__).parents[1]
    paths = [*suite.parent.glob("envs/**/*.py"), *suite.parent.glob("algorithms/**/*.py")]
    code = files_digest([*paths, *(suite / name for name in _JOB_FILES)])
    return _checksum([package_versions(), code])


@cache
def _agent_digest(agent: type[Agent]) -> str:
    code = code_of(agent)
    if is_ours(agent.__module__) or agent.__module__ in code.modules:
        return code.digest
    return os.urandom(16).hex()  # typed at a prompt: edits can't be seen, so reuse nothing
