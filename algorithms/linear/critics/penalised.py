"""The one problem to which every bounded critic reduces."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ....envs.types import Array


class Fit(NamedTuple):
    theta: Array
    start_value: float  # f(s₀, π)
    error: float  # E(f, π)


class PenalisedSolver(ABC):
    """argmin of κ f(s₀, π) + ½ n E(f, π) + ½ μ ‖θ‖², over functions within the value range.

    κ is n/2λ, and may be 0. Each solve starts from the last, since policies change little.
    """

    @abstractmethod
    def __call__(self, probs: Array, kappa: float, mu: float = 0.0) -> Fit:
        """The solution for the policy with `probs` at the support."""
