"""A task whose simulator is slow, so that its logs and mean returns are kept on disk."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from ..files import cache_folder, cached_file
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
        measure = super()._mean_return
        path = self._path(".txt", behavior, self.gamma, self.discounted)
        with cached_file(path, lambda draft: draft.write_text(repr(measure(behavior)))):
            return float(path.read_text())

    def _columns(self, behavior: str, size: int, seed: int) -> dict[str, Any]:
        """A smaller log is the start of a larger one, so only the largest yet is kept."""
        path, simulate = self._path(".npz", behavior, seed), super()._columns

        def is_long_enough(path: Path) -> bool:
            with np.load(path) as kept:
                return len(kept["rewards"]) >= size

        def save(draft: Path) -> None:
            np.savez(draft, **simulate(behavior, size, seed))

        with cached_file(path, save, is_long_enough), np.load(path) as kept:
            return {name: kept[name][:size] for name in kept}

    def _path(self, suffix: str, *facts: object) -> Path:
        key = repr((_code_digest(), self.policy_digest, self.simulator, facts))
        return cache_folder("tasks") / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)


@cache
def _code_digest() -> str:
    """It stands for the cached files' format too, so they need no version of their own."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = [found.version for name in _LIBRARIES for found in distributions(name=name)]
    return hashlib.sha256(repr((sources, versions)).encode()).hexdigest()
