"""The solver of Bellman equations, V = clip(max over a of Q(V) − penalty), that all agents share.

On a table the equation is a contraction, and policy iteration solves it exactly. With features it
need not be one: value iteration can oscillate for ever, and there can be several solutions. The
solver then takes the first solution that a fixed sequence of starting points leads to.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...envs.policy import greedy
from ...envs.types import Array
from .convergence import warn_unconverged
from .homotopy import follow_path

#: The error that is allowed in V, in units of `reward_scale`.
TOLERANCE = 1e-6
#: The relative error of a sum, and the most that an ill-conditioned regression makes of it.
_ROUNDING, _MAX_ROUNDING = 1e-14, 1e-7
_MAX_IMPROVEMENTS, _MAX_NEWTON_STEPS = 1000, 20
_SWEEPS, _DAMPING, _RESTARTS = 100, 0.5, 6
_MAX_PATH_STATES = 1000


def residual_tolerance(reward_scale: float, gamma: float, values: Array) -> float:
    """The residual that leaves a contraction within `TOLERANCE` of its solution, if floats can."""
    return max(TOLERANCE * reward_scale * (1 - gamma), _ROUNDING * float(np.abs(values).max()))


class Solution(NamedTuple):
    """The result of `BellmanEquation.solve`."""

    values: Array
    #: The backup of `values`, less the penalty and unclipped, and the policy that it gives (S, A).
    q: Array
    probs: Array
    backups: int
    #: The largest Bellman residual.
    residual: float
    converged: bool

    def checked(self) -> "Solution":
        """The same solution, after a `ConvergenceWarning` if it is none."""
        if not self.converged:
            warn_unconverged("the Bellman solver", f"its residual is {self.residual:.3g}")
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class BellmanEquation:
    """V = clip(Σ π (Q(V) − penalty)), where π is greedy unless `improve` is given."""

    #: From V (S,) to Q (S, A).
    backup: Callable[[Array], Array]
    #: From weights w (S, A) and a vector r to (I − J)⁻¹ r, where J is the derivative of Σ w Q(V) at
    #: the latest backup. On a table that is the value of the policy w, for rewards r.
    evaluate: Callable[[Array, Array], Array]
    gamma: float
    #: The scale of the logged rewards.
    reward_scale: float
    #: It is ∞ for an action that can't be taken.
    penalty: Array | float = 0.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    #: From Q less the penalty to a policy. Where its choice is worse than the last, that is kept.
    improve: Callable[[Array], Array] | None = None
    #: Whether `backup` averages over next states, as on a table.
    is_contraction: bool = True
    is_affine: bool = True

    def sweeps_for(self, size: int) -> int:
        """How many sweeps should come first, where Q has `size` parameters.

        They save linear solves, which cost far more on large problems. With features they also lead
        to the solution that value iteration tends to.
        """
        return min(size // 20, _SWEEPS) if self.is_contraction else max(size // 2, _SWEEPS)

    def solve(self, values: Array, *, sweeps: int = 0, probs: Array | None = None) -> Solution:
        """Policy iteration, after at most `sweeps` steps of value iteration from `values`.

        `probs` is the policy whose values those are, if any. Call `checked` on the result.
        """
        backups, attempts = 0, []
        for start, spent in self._starts(values, sweeps):
            attempts.append(self._policy_iteration(start, probs))
            backups += spent + attempts[-1].backups
            if attempts[-1].converged:
                return attempts[-1]._replace(backups=backups)
        return min(attempts, key=lambda attempt: attempt.residual)._replace(backups=backups)

    def _starts(self, first: Array, sweeps: int) -> Iterator[tuple[Array, int]]:
        """Values from which to try policy iteration, each with the backups that it took."""
        values, spent = self._value_iteration(first, sweeps)
        yield values, spent
        is_small = len(first) <= _MAX_PATH_STATES and np.isfinite(self.bounds).all()
        for restart in range(_RESTARTS):
            values, spent = self._value_iteration(values, _SWEEPS << restart)
            yield values, spent
            # Before iterates that wander have had the time to amplify rounding errors.
            if restart == 0 and is_small and self.is_affine and self.improve is None:
                yield follow_path(self.backup, self.evaluate, self.penalty, self.bounds, first)

    def _value_iteration(self, values: Array, sweeps: int) -> tuple[Array, int]:
        """Half steps have the same solutions as whole ones, and don't overshoot them in turn."""
        step = 1.0 if self.is_contraction else _DAMPING
        tolerance = residual_tolerance(self.reward_scale, self.gamma, values)
        for sweep in range(sweeps):
            q = self.backup(values) - self.penalty
            best = _expected(self.improve(q), q) if self.improve else q.max(axis=1)
            change = best.clip(*self.bounds) - values
            if np.abs(change).max() <= tolerance:
                return values, sweep + 1
            values = values + step * change
        return values, sweeps

    def _policy_iteration(self, values: Array, probs: Array | None) -> Solution:
        """Newton's method. It ends on a small residual, or one that only rounding errors leave."""
        low, high = self.bounds
        is_monotone = self.is_contraction and self.is_affine
        limit = _MAX_IMPROVEMENTS if is_monotone else _MAX_NEWTON_STEPS
        last_weights, last_residual, tried = None, math.inf, set[int]()
        for step in range(1, limit + 1):
            q = self.backup(values) - self.penalty
            size = float(np.abs(values).max())
            tolerance = residual_tolerance(self.reward_scale, self.gamma, values)
            probs = chosen = self._improved(q, probs, tolerance / 2)
            best = _expected(probs, q)
            change = best.clip(low, high) - values
            residual = float(np.abs(change).max())
            weights = probs * ((low < best) & (best < high))[:, None]
            is_stable = last_weights is not None and np.array_equal(weights, last_weights)
            rounding = size * _MAX_ROUNDING * (1 if is_stable else 1 - self.gamma)
            is_rounding = last_residual / 2 < residual < rounding
            # Clipping at both bounds can send it in circles, even on a table.
            key = hash((weights.tobytes(), (best >= high).tobytes()))
            is_cycle = is_monotone and key in tried and residual > _MAX_ROUNDING * size
            tried.add(key)
            if (converged := residual <= tolerance or is_rounding) or is_cycle or step == limit:
                break
            values = (values + self.evaluate(weights, change)).clip(low, high)
            last_weights, last_residual = weights, residual
        return Solution(values, q, chosen, step, residual, converged)

    def _improved(self, q: Array, probs: Array | None, tolerance: float) -> Array:
        if self.improve is None:
            return greedy(q, tolerance)
        proposed = self.improve(q)
        if probs is None:
            return proposed
        # An approximate step can be worse than the last one, and would then go in circles.
        is_worse = _expected(proposed, q) < _expected(probs, q) - tolerance
        return np.where(is_worse[:, None], probs, proposed)


def _expected(probs: Array, q: Array) -> Array:
    return np.asarray((probs * np.where(probs > 0, q, 0.0)).sum(axis=1))


def solve_low_rank(left: Array, right: Array, vector: Array) -> Array:
    """(I − left right)⁻¹ vector, for left (S, d) and right (d, S), by Woodbury's identity."""
    inner = np.eye(len(right)) - right @ left
    return np.asarray(vector + left @ np.linalg.solve(inner, right @ vector))
