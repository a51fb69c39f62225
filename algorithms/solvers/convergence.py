"""How a solver says that it stopped short of its solution."""

import warnings

from ...envs.errors import ConvergenceWarning


def warn_unconverged(solver: str, evidence: str) -> None:
    """Issue the `ConvergenceWarning` by which a run is marked `diverged`."""
    warnings.warn(f"{solver} did not converge: {evidence}", ConvergenceWarning, stacklevel=3)
