"""Finished work, one file each, so that an interrupted experiment loses only unfinished work."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...envs.errors import InputError
from ...envs.files import drop_drafts, require_absent, write_atomically

_FORMAT_VERSION = 1
POLICIES = "policies"


class Store:
    """Only a command that holds the results folder may make one."""

    def __init__(self, results: Path) -> None:
        self._results = results.resolve()
        self._folder = self._results / ".cells"
        self._folder.mkdir(parents=True, exist_ok=True)
        #: A file whose presence asks every job to stop.
        self.stop_flag = self._folder / "stop"
        self.stop_flag.unlink(missing_ok=True)
        #: Where this command's failed runs say how they failed.
        self.tracebacks = self._folder / "tracebacks.txt"
        self.tracebacks.unlink(missing_ok=True)
        for folder in (self._folder, self._results / POLICIES):
            drop_drafts(folder)
        if not (self._folder / ".gitignore").exists():
            write_atomically(self._folder / ".gitignore", "*\n")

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

    def add_traceback(self, subject: str, traceback: str) -> None:
        with self.tracebacks.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(f"# {subject}\n{traceback}", file=file)

    def save_policy(self, method: str, content: bytes) -> str:
        """Write a policy's file, and give its name. That holds a digest, so none is replaced."""
        plain = re.sub(r"[^\w-]+", "_", method)[:50]
        name = f"{POLICIES}/{plain}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
        self.add_policy(name, content)
        return name

    def add_policy(self, name: str, content: bytes) -> None:
        """Write a policy's file under the name that `save_policy` gave it."""
        if not self.has_policy(name):
            path = self._results / name
            path.parent.mkdir(exist_ok=True)
            require_absent(path)
            write_atomically(path, content)

    def has_policy(self, name: str) -> bool:
        """Whether the file is there, with the content that it was named after."""
        path = self._results / name
        return path.is_file() and path.stem.endswith(
            hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        )

    def stack_folder(self, keys: Iterable[str]) -> Path:
        """Where the stack that makes these runs keeps its state until they are stored."""
        return self._folder / f"stack-{_checksum(list(keys))}"

    def drop_stack(self, keys: Iterable[str]) -> None:
        shutil.rmtree(self.stack_folder(keys), ignore_errors=True)


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
