"""The key under which a run is stored: a digest of all that is known to decide its result."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...algorithms import Agent
from ...algorithms.neural.execution.compiler import compile_conditions
from ...algorithms.provenance.fingerprint import (
    Definition,
    UnseenCode,
    own_code_digest,
    source_digest,
    user_code_facts,
)
from ...algorithms.provenance.user_code import UserCode
from ...envs.tasks.logged import UnloadedTask
from ..config.experiment import AgentEntry, TaskEntry
from ..study import EXPERIMENT_FILE, folders_with

_FORMAT_VERSION = 1


class RunKeys:
    """The keys of one command. Code is digested once for each, so a later one sees any edit."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._facts: dict[object, dict[str, str]] = {}
        self._warned: set[str] = set()
        self._used: dict[str, dict[str, str]] = defaultdict(dict)
        self._reads: dict[str, str] = {}
        self._data: dict[str, str] = {}

    def of_job(
        self, job: Definition, task: TaskEntry, agents: Sequence[Agent], *conditions: object
    ) -> str:
        """The key of what `job` gives for these agents on this task, under `conditions`."""
        own = task.task
        scoring = repr(own.simulator) if isinstance(own, UnloadedTask) else own.scoring_digest
        return _key(
            [job.__name__, self._own_code],
            [task.task.name, task.source, scoring, self._of_task(task)],
            [[a.name, a.model_dump(mode="json"), self._user_code(type(a))] for a in agents],
            *conditions,
        )

    def of_study(self, name: str, part: Any, seeds: range) -> str:
        """The key of one part of a study, which may take settings from any built-in experiment."""
        folders = folders_with(EXPERIMENT_FILE).values()
        settings = [(folder / EXPERIMENT_FILE).read_text("utf-8") for folder in folders]
        given = seeds.start, seeds.stop
        return _key(name, self._own_code, settings, part, given, compile_conditions())

    def has_user_code(self, task: TaskEntry, agents: Sequence[Agent] = ()) -> bool:
        return bool(self._of_task(task) or any(self._user_code(type(a)) for a in agents))

    def note_use(self, task: TaskEntry, entry: AgentEntry, reads: Mapping[str, str]) -> None:
        """Remember the code of a run, and what that read, for `code_used`."""
        reads = {path: d for path, d in sorted(reads.items()) if d and not d.startswith("folder")}
        files = {f"read {Path(path).name}": digest for path, digest in reads.items()}
        self._reads |= reads
        for subject, facts in (
            (f"task {task.label}", self._of_task(task)),
            (f"agent {entry.label}", self._user_code(type(entry.agent))),
        ):
            if facts:
                self._used[subject] |= {n: d for n, d in (facts | files).items() if n != "setting"}

    def note_data(self, task: TaskEntry, data_hash: str) -> None:
        """Remember all of a task's data, for `data_used`."""
        if data_hash:
            self._data[task.label] = data_hash

    def files_read(self) -> dict[Path, str]:
        """The SHA-256 of each file that the user's code read, in new and in reused runs."""
        return {Path(path): digest for path, digest in self._reads.items()}

    def data_used(self) -> dict[str, str]:
        """For the manifest: a digest of the data of each task that is read from a user's file."""
        return dict(sorted(self._data.items()))

    def code_used(self) -> dict[str, dict[str, str]]:
        """For the manifest, by which `merge` tells code apart. It names no folder of the user's."""
        used = {"pessibench": {"source": source_digest()}} | dict(sorted(self._used.items()))
        return {subject: dict(sorted(files.items())) for subject, files in used.items()}

    @cached_property
    def _own_code(self) -> dict[str, str]:
        return self._seen(lambda: {"source": own_code_digest()})

    def _of_task(self, task: TaskEntry) -> dict[str, str]:
        definitions = task.builder, type(task.task), *task.env_classes
        return self._user_code(*definitions, label=task.label, files=task.code)

    def _user_code(
        self, *definitions: Definition, label: str = "", files: UserCode | None = None
    ) -> dict[str, str]:
        if (definitions, label) not in self._facts:
            self._facts[definitions, label] = self._seen(
                partial(user_code_facts, definitions, files)
            )
        return self._facts[definitions, label]

    def _seen(self, facts: Callable[[], dict[str, str]]) -> dict[str, str]:
        try:
            return facts()
        except UnseenCode as cause:
            if str(cause) not in self._warned:
                self._warned.add(str(cause))
                self._warn(f"{cause}, so the runs that use it are not reused")
            return {"code with no file": secrets.token_hex(16)}  # which no stored run has


def _key(*parts: object) -> str:
    text = json.dumps([_FORMAT_VERSION, *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
