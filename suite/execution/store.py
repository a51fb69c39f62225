"""Finished work, one file each, so that an interrupted experiment loses only unfinished work."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...envs.errors import InputError
from ...envs.files import drop_drafts, write_atomically

_FORMAT_VERSION = 1


class Store:
    def __init__(self, results: Path) -> None:
        self._folder = results.resolve() / ".cells"
        self._folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for this process alone. The system frees it however the process ends."""
        try:
            held = FileLock(self._folder / "lock").acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"another run is using {self._folder.parent}. Wait for it, or choose another --out"
            ) from error
        with held:
            for folder in (self._folder, self._folder.parent):
                drop_drafts(folder)
            if not (self._folder / ".gitignore").exists():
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
