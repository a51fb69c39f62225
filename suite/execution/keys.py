"""The key under which a run is stored: a digest of everything that its result depends on."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from ...algorithms import Agent
from ...algorithms.provenance.fingerprint import (
    Definition,
    UnseenCode,
    code_digest,
    library_versions,
)
from ...algorithms.provenance.user_code import UserCode
from ...envs.tasks.logged import UnloadedTask
from ..config.experiment import TaskEntry
from .conditions import job_conditions

_FORMAT_VERSION = 1


def package_versions() -> dict[str, str]:
    """For the manifest. pessibench's own version is in no key, since its source is."""
    return {"pessibench": version("pessibench")} | library_versions()


class RunKeys:
    """The keys of one command. Code is digested once for each, so a later one sees any edit."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._digests: dict[object, str] = {}
        self._warned: set[str] = set()

    def of_job(
        self, job: Definition, task: TaskEntry, agents: Sequence[Agent], *conditions: object
    ) -> str:
        """The key of what `job` gives for these agents on this task, under `conditions`."""
        own = task.task
        scoring = repr(own.simulator) if isinstance(own, UnloadedTask) else own.scoring_digest
        # Compiled steps round differently.
        compiling = [os.environ.get("PESSIBENCH_COMPILE") for a in agents if a.uses_device]
        definitions = task.builder, type(task.task), *task.env_classes
        return _key(
            [job.__name__, self._code(job)],
            [task.task.name, task.source, scoring, compiling],
            self._code(*definitions, label=task.label, files=task.code),
            [[a.name, a.model_dump(mode="json"), self._code(type(a))] for a in agents],
            *conditions,
        )

    def of_study(self, measure: Definition, part: Any, seeds: range) -> str:
        """The key of one part of a study."""
        code = self._code(measure, job_conditions)
        return _key(measure.__module__, code, part, seeds.start, seeds.stop)

    def _code(
        self, *definitions: Definition, label: str = "", files: UserCode | None = None
    ) -> str:
        if (definitions, label) not in self._digests:
            try:
                digest = code_digest(definitions, files)
            except UnseenCode as cause:
                digest = secrets.token_hex(16)  # which no stored run has
                if str(cause) not in self._warned:
                    self._warned.add(str(cause))
                    self._warn(f"{cause}, so the runs that use it are not reused")
            self._digests[definitions, label] = digest
        return self._digests[definitions, label]


def _key(*parts: object) -> str:
    text = json.dumps([_FORMAT_VERSION, *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
