"""The part of a manifest that describes a submission."""

import gzip
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ...envs.errors import InputError, as_input_error
from ...envs.types import Count
from .results import MANIFEST, read_manifest, runs_file

_FORMAT_VERSION = 2
#: What follows the label of a submitted agent on a leaderboard.
MARK = " (submitted)"
#: What a method may enter: a part of `core`, all of `core`, or `deep`. It runs every cell of it.
Track = Literal["tables", "features", "all", "deep"]


def benchmark_for(track: Track) -> str:
    """Return the name of the benchmark that has a track."""
    return "deep" if track == "deep" else "core"


def experiment_keys(track: Track) -> dict[str, Any]:
    """Return the keys of a submission's experiment file, other than its agent."""
    only = {"only": track} if track in ("tables", "features") else {}
    return {"version": 1, "extends": benchmark_for(track), **only}


class Submission(BaseModel):
    """What a submission's authors state about it, and the digests of its files."""

    format_version: Literal[2] = 2
    #: The label of its one agent.
    agent: str
    description: str
    track: Track
    #: The tuning budget, on its authors' word: how many settings were tried, and on what data.
    settings_tried: Count
    tuned_on: str
    #: The SHA-256 of its code, its experiment file and its uncompressed runs, by their paths.
    files: dict[str, str]


def read_submission(folder: Path) -> Submission | None:
    """Read a folder's submission, migrating version 1. Return None for any other folder."""
    manifest = read_manifest(folder)
    if (fields := manifest.get("submission")) is None:
        return None
    version = fields.get("format_version", 1) if isinstance(fields, dict) else None
    if isinstance(version, int) and version > _FORMAT_VERSION:
        raise InputError(f"{folder} was submitted with a newer pessibench. Upgrade to read it")
    if version == 1:
        code = manifest.get("code", {}).get(f"agent {fields.get('agent')}", {})
        fields = fields | {"format_version": 2, "files": _files_of_version_1(folder, code)}
    try:
        return Submission.model_validate(fields)
    except ValidationError as error:
        raise as_input_error(
            error, f"{folder / MANIFEST}: submission", Submission.model_fields
        ) from error


def _files_of_version_1(folder: Path, code: Mapping[str, Any]) -> dict[str, Any]:
    """Recover the list of files, which version 1 lacks, from the manifest's digests of code."""
    files = {}
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    for path in paths:
        module = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        if path.suffix == ".py" and f"module {module}" in code:
            files[path.as_posix()] = code[f"module {module}"]
        elif f"read {path.name}" in code and sum(p.name == path.name for p in paths) == 1:
            files[path.as_posix()] = code[f"read {path.name}"]
    return files


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def changed_files(folder: Path, submission: Submission) -> Iterator[str]:
    """Yield a message for each file that differs from its digest, apart from line endings."""
    for name, expected in submission.files.items():
        path = runs_file(folder) if name == "runs.csv" else folder / name
        if not (path and path.is_file() and path.resolve().is_relative_to(folder.resolve())):
            yield f"{name} was submitted, but is missing"
            continue
        content = path.read_bytes()
        content = gzip.decompress(content) if path.name == f"{name}.gz" else content
        unix = content.replace(b"\r\n", b"\n")
        if expected not in map(digest, (content, unix, unix.replace(b"\n", b"\r\n"))):
            yield f"{name} has changed since it was submitted"
