"""What made a folder's runs, for its manifest."""

import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ...algorithms.provenance.fingerprint import library_versions

_ROOT = Path(__file__).parents[2]


def origin() -> dict[str, Any]:
    """Sums are rounded by a CPU's instructions, so the last digits of a run depend on those."""
    name = torch.cpu.get_capabilities().get("cpu_name", "")
    return {
        "commit": _commit(),
        "cpu": f"{name} ({torch.backends.cpu.get_cpu_capability()})".strip(),
        "packages": {"pessibench": version("pessibench")} | library_versions(),
    }


def _commit() -> str | None:
    """It ends in -dirty if the source has been edited. Outside a checkout it is None."""
    if not (_ROOT / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(_ROOT), "--no-optional-locks", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        edits = git("status", "--porcelain", "envs", "algorithms", "suite")
        return git("rev-parse", "HEAD") + "-dirty" * bool(edits)
    except (OSError, subprocess.CalledProcessError):
        return None
