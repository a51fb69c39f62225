"""Experiments, the runner, statistics, figures and the command line."""

import sys
from importlib.machinery import ModuleSpec

from .notebook import rebuild, run

__all__ = ["rebuild", "run"]


class _OldPaths:
    """Loads the table of moves only for a path that isn't found, which keeps `--help` quick."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(f"{__name__}."):
            return None
        from ..envs.moves import OldPathImporter

        return OldPathImporter().find_spec(name)


sys.meta_path.append(_OldPaths())
