"""A task whose simulator is slow, so that its logs and mean returns are kept on disk."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..files import cache_folder, draft_of, write_atomically
from .generated import GeneratedTask

_LIBRARIES = ("numpy", "scipy", "gymnasium", "mujoco", "gymnasium-robotics")


@dataclass(kw_only=True, eq=False)
class CachedTask(GeneratedTask):
    """Only for built-in tasks, since the cache's key knows no code but that of `envs`."""

    #: A digest of any files that the policies are read from.
    policy_digest: str = ""

    default_size = 100_000

    @property
    def scoring_digest(self) -> str:
        return super().scoring_digest + self.policy_digest

    def _mean_return(self, behavior: str | None) -> float:
        with self._entry(".txt", behavior, self.gamma, self.discounted) as path:
            if not path.exists():
                write_atomically(path, repr(super()._mean_return(behavior)))
            return float(path.read_text(encoding="utf-8"))

    def _columns(self, behavior: str, size: int, seed: int) -> dict[str, Any]:
        """A smaller log is the start of a larger one, so only the largest yet is kept."""
        with self._entry(".npz", behavior, seed) as path:
            if path.exists():
                with np.load(path) as kept:
                    if len(kept["rewards"]) >= size:
                        return {name: kept[name][:size] for name in kept}
            columns = super()._columns(behavior, size, seed)
            with draft_of(path) as draft:
                np.savez(draft, **columns)
            return columns

    @contextmanager
    def _entry(self, suffix: str, *facts: object) -> Iterator[Path]:
        """The file for these facts. One worker makes it, and the others wait."""
        key = repr((_code_digest(), self.policy_digest, self.simulator, facts))
        path = cache_folder("tasks") / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)
        with FileLock(path.with_suffix(".lock")):
            yield path


@cache
def _code_digest() -> str:
    """It stands for the cached files' format too, so they need no version of their own."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = [found.version for name in _LIBRARIES for found in distributions(name=name)]
    return hashlib.sha256(repr((sources, versions)).encode()).hexdigest()
