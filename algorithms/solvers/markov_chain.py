"""Discounted sums along a Markov chain."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from ...envs.types import Array

_MOST_DENSE_STATES = 2000


class DiscountedChain:
    """One factorisation of I − γP, for values and for visits. A row of P may sum to under 1."""

    def __init__(self, moves: sparse.csr_array, gamma: float) -> None:
        states = moves.shape[0]
        self._sparse: Any = None
        if states > _MOST_DENSE_STATES:
            self._sparse = splu((sparse.eye_array(states) - gamma * moves).tocsc())
        else:
            system = np.eye(states) - gamma * moves.toarray()
            self._dense = linalg.lu_factor(system, overwrite_a=True, check_finite=False)

    def values(self, rewards: Array) -> Array:
        """(I − γP)⁻¹ r."""
        if self._sparse is not None:
            return np.asarray(self._sparse.solve(rewards))
        return np.asarray(linalg.lu_solve(self._dense, rewards, check_finite=False))

    def visits(self, start: Array) -> Array:
        """(I − γP)⁻ᵀ d₀: the expected discounted number of visits to each state."""
        if self._sparse is not None:
            return np.asarray(self._sparse.solve(start, trans="T"))
        return np.asarray(linalg.lu_solve(self._dense, start, trans=1, check_finite=False))
