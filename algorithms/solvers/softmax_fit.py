"""Newton's method for a convex loss on a finite task: squared error plus log likelihood."""

from dataclasses import dataclass

import numpy as np

from ...envs.types import Array
from .convergence import warn_unconverged

_PSEUDO_COUNT = 1e-4  # holds at 0 what the data leaves free, and keeps the rest finite
_MOST_HALVINGS, _MOST_STEPS, _TOLERANCE = 40, 200, 1e-6


@dataclass(frozen=True, eq=False)
class SoftmaxFit:
    """Σ ½ weight (f − y)² + α Σ count (logsumexp f(s, ·) − f(s, a)), over tables f (S, A).

    With `features` (S, A, d), f is linear in those. Otherwise each state is a problem of its own.
    """

    counts: Array
    weights: Array
    alpha: float
    features: Array | None

    def minimum(self, targets: Array, start: Array | None = None) -> Array:
        """The f that minimises the loss, for `targets` y."""
        table = np.zeros(self.counts.shape) if start is None else start
        for _ in range(_MOST_STEPS):
            before, table = table, self.step(table, targets)
            if (change := np.abs(table - before).max()) < _TOLERANCE:
                break
        else:
            warn_unconverged("Newton's method", f"its last step was {change:.3g}")
        return table

    def step(self, table: Array, targets: Array) -> Array:
        """One step from `table` toward the minimum, which is shortened until it gains."""
        pulls = self.alpha * self.counts.sum(axis=1, keepdims=True)
        losses, probs = self._losses(table, targets)
        gradient = self.weights * (table - targets) + _PSEUDO_COUNT * table
        gradient += pulls * probs - self.alpha * self.counts
        direction = self._direction(gradient, probs, pulls)
        shares = np.ones_like(losses)
        for _ in range(_MOST_HALVINGS):
            trial = table - shares * direction
            if not (worse := self._losses(trial, targets)[0] > losses + 1e-9 * (1 + losses)).any():
                break
            shares[worse] /= 2
        return np.asarray(trial)

    def sensitivity(self, table: Array, chosen: Array) -> Array:
        """How each state's Σ chosen · f at the minimum moves with the targets y.

        With no features that is a weight for each of its own targets (S, A). With features it is a
        weight for each entry of Φᵀ(weights · y), shape (S, d).
        """
        pulls = self.alpha * self.counts.sum(axis=1, keepdims=True)
        probs = self._losses(table, table)[1]
        if self.features is None:
            return np.asarray(self.weights * self._direction(chosen, probs, pulls))
        means = np.einsum("sa,sad->ds", chosen, self.features)
        return np.linalg.solve(self._hessian(probs, pulls), means).T

    def _direction(self, gradient: Array, probs: Array, pulls: Array) -> Array:
        """A state's Hessian is diag(weights + pull p) − pull ppᵀ."""
        if self.features is None:  # by Sherman and Morrison's formula
            weights = self.weights + _PSEUDO_COUNT
            diagonal = weights + pulls * probs
            ratios = probs / diagonal
            shift = (ratios * gradient).sum(axis=1) / (ratios * weights).sum(axis=1)
            return np.asarray(gradient / diagonal + pulls * ratios * shift[:, None])
        phi, hessian = self.features.reshape(probs.size, -1), self._hessian(probs, pulls)
        return np.asarray(self.features @ np.linalg.solve(hessian, gradient.ravel() @ phi))

    def _hessian(self, probs: Array, pulls: Array) -> Array:
        assert self.features is not None
        phi = self.features.reshape(probs.size, -1)
        diagonal = self.weights + _PSEUDO_COUNT + pulls * probs
        means = np.einsum("sa,sad->sd", probs, self.features)
        hessian = phi.T @ (diagonal.reshape(-1, 1) * phi) - means.T @ (pulls * means)
        # The last term is for repeated features.
        return np.asarray(hessian + 1e-12 * np.trace(hessian) * np.eye(len(hessian)))

    def _losses(self, table: Array, targets: Array) -> tuple[Array, Array]:
        """Each separate problem's loss, as a column, and the softmax of the table."""
        gaps = table.max(axis=1, keepdims=True) - table
        powers = np.exp(-gaps)
        totals = powers.sum(axis=1, keepdims=True)
        terms = (self.weights * (table - targets) ** 2 + _PSEUDO_COUNT * table**2) / 2
        terms += self.alpha * self.counts * (gaps + np.log(totals))
        return terms.sum(axis=1 if self.features is None else None, keepdims=True), powers / totals
