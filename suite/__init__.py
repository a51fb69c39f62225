"""Experiments, the runner, statistics, figures and the command line."""

from .notebook import run

__all__ = ["run"]
