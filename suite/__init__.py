"""Experiments, the runner, statistics, figures and the command line."""

from .notebook import rebuild, run

__all__ = ["rebuild", "run"]
