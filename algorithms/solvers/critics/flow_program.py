"""The best policy against a bounded critic, on numbered states, as one convex program.

A policy is a flow u(s, a) ≥ 0 of discounted visits, and its pessimistic value is

    max over u of  ⟨u, r⟩ − ½ κ uᵀKu,    where  Mᵀu = d₀,  M = E − γP,  K = ΦΛ⁻¹Φᵀ,  κ = n/2λ.

E repeats each state for its actions, and P and r are the regression's. The bounds on the critic let
flow leave any state for V_min, or enter it at the price V_max. The dual is

    min over V_min ≤ ν ≤ V_max of  ⟨d₀, ν⟩ + ½ κ uᵀKu,    where  Mν − r + κKu ≥ 0.

On a table that is exactly max over π of min over f of f(s₀, π) + λ E(f, π). With features, P can
have negative entries, and it is a lower bound, which is tight where no state's flow is negative.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from ....envs.types import Array
from ..linear.dense_regression import GivenRegression
from ..linear.regression import Regression, TabularRegression

#: The share of d₀ that is spread over all states, so that each has a flow, and so a best action.
SPREAD = 1e-4
_MOST_STEPS, _MAX_RESIDUAL = 80, 1e-8
#: The duality gap that counts as converged, in logged rewards' scales over 1 − γ.
_MAX_GAP = 1e-4
_MOST_DENSE_ENTRIES, _FEWEST_ITERATED_STATES, _MOST_DENSE_STATES = 20_000, 300, 2000
_MOST_ITERATIONS = 600
#: From the residuals of the two equations, to the steps in ν and in u.
_Solve = Callable[[Array, Array], tuple[Array, Array]]


class Flow(NamedTuple):
    visits: Array  # (S, A)
    #: The critic (S, A), and its value at the start.
    q: Array
    start_value: float
    #: E(f, π).
    error: float
    objective: float
    #: The dual's objective less the primal's, which no policy can gain more than.
    gap: float
    converged: bool


class FlowProgram(ABC):
    """Values are measured from V_min, in widths of the value range."""

    _moves: Any  # M, with a row for each allowed pair
    #: The search ends when each quantity times its price is about this.
    _least_product = 1e-14

    def __init__(self, regression: Regression, prior: float, allowed: Array) -> None:
        self._regression, self._prior = regression, prior
        self._shape, self._pairs = allowed.shape, np.flatnonzero(allowed)
        self._width = regression.width or 1.0
        self._rewards = self._backups(np.zeros(len(allowed))).ravel()[self._pairs]
        self._start = (1 - SPREAD) * regression.start + SPREAD / len(allowed)

    @staticmethod
    def of(regression: Regression, prior: float, allowed: Array) -> "FlowProgram":
        """For the pairs of the mask `allowed` (S, A)."""
        is_table = isinstance(regression, TabularRegression)
        return (_TableProgram if is_table else _FeatureProgram)(regression, prior, allowed)

    def solve(self, lam: float) -> Flow:
        """By Mehrotra's interior-point method."""
        regression, width = self._regression, self._width
        kappa = regression.n / (2 * lam * width)
        values, flows, is_feasible = self._optimum(kappa)
        visits = np.zeros(self._shape)
        visits.flat[self._pairs] = flows
        pushes = kappa * self._pushes(visits)
        cost, unmet = float((visits * pushes).sum()) / 2, self._start - self._moves.T @ flows
        lower = flows @ self._rewards - cost + unmet.clip(max=0).sum()
        gap = max(float(self._start @ values + cost - lower), 0.0)
        q = regression.v_min + width * (self._backups(values) - pushes).clip(0, 1)
        start_value = regression.v_min + width * float(regression.start @ values)
        error = width * cost / lam
        objective = start_value + width * cost
        scale = regression.reward_scale / (1 - regression.gamma)
        converged = is_feasible and width * gap <= _MAX_GAP * scale
        return Flow(visits, q, start_value, error, objective, width * gap, converged)

    def _optimum(self, kappa: float) -> tuple[Array, Array, bool]:
        """Each of u, ν and 1 − ν is `held` above 0, with a slack or a multiplier as its `price`.

        Returns ν, u, and whether they are feasible in the dual, as the gap assumes.
        """
        pairs, states = len(self._pairs), len(self._start)
        cuts, moves, transposed = [pairs, pairs + states], self._moves, self._moves.T
        held = np.append(np.full(pairs, self._regression.horizon / pairs), np.full(2 * states, 0.5))
        prices = np.append(np.ones(pairs), np.full(2 * states, 2 * held[0]))
        visits = np.zeros(self._shape)
        for _ in range(_MOST_STEPS):
            (flows, values, _), (slacks, leaving, entering) = (
                np.split(held, cuts),
                np.split(prices, cuts),
            )
            visits.flat[self._pairs] = flows
            backed = moves @ values - self._rewards + kappa * self._pushes(visits).flat[self._pairs]
            unmet = self._start - transposed @ flows - leaving + entering
            mean = held @ prices / len(held)
            # The balance of a longer horizon's visits is rounded more.
            excess = float(np.abs(slacks - backed).max())
            residual = np.abs(unmet).sum() / max(flows.sum() / 1000, 1) + excess
            if mean < self._least_product and residual < _MAX_RESIDUAL:
                break
            ratios = prices / held
            solve = self._newton(kappa, ratios[:pairs], ratios[pairs:].reshape(2, -1).sum(axis=0))
            target = np.zeros_like(held)
            for is_final in (False, True):
                pulls = target / held - prices
                of_flows, of_values, of_room = np.split(pulls, cuts)
                step, flow_step = solve(of_flows + slacks - backed, unmet - of_values + of_room)
                change = np.concatenate([flow_step, step, -step])
                price_change = pulls - ratios * change
                share = 1 / max(
                    1.0, -(change / held).min() / 0.995, -(price_change / prices).min() / 0.995
                )
                if not is_final:
                    reached = (held + share * change) @ (prices + share * price_change) / len(held)
                    centre = max(mean * (reached / mean) ** 3, self._least_product / 10)
                    target = centre - share * change * price_change
            held, prices = held + share * change, prices + share * price_change
        return held[pairs : pairs + states], held[:pairs], excess < _MAX_RESIDUAL

    def _backups(self, values: Array) -> Array:
        regression, low = self._regression, self._regression.v_min
        fitted = regression.q(regression.fit(low + self._width * values, self._prior))
        return (self._prior + fitted - low) / self._width

    @abstractmethod
    def _pushes(self, visits: Array) -> Array:
        """Ku, shape (S, A)."""

    @abstractmethod
    def _newton(self, kappa: float, of_pairs: Array, of_states: Array) -> _Solve:
        """For (κK + diag of_pairs) Δu + M Δν = first, and MᵀΔu − diag of_states Δν = second."""


class _TableProgram(FlowProgram):
    """K is diagonal, which leaves one equation for each state."""

    def __init__(self, regression: Regression, prior: float, allowed: Array) -> None:
        super().__init__(regression, prior, allowed)
        assert isinstance(regression, TabularRegression)
        self._gram, (states, actions) = regression.gram, allowed.shape
        repeats = sparse.eye_array(states, format="csr")[self._pairs // actions]
        self._moves = repeats - regression.gamma * regression.model[self._pairs]
        if np.prod(self._moves.shape) <= _MOST_DENSE_ENTRIES:
            self._moves = self._moves.toarray()
        self._iterates = states >= _FEWEST_ITERATED_STATES and sparse.issparse(self._moves)

    def _pushes(self, visits: Array) -> Array:
        return np.asarray(visits / self._gram.reshape(self._shape))

    def _newton(self, kappa: float, of_pairs: Array, of_states: Array) -> _Solve:
        moves, weights = self._moves, 1 / (kappa / self._gram[self._pairs] + of_pairs)
        transposed, factorised = moves.T, list[Callable[[Array], Array]]()

        def solve(first: Array, second: Array) -> tuple[Array, Array]:
            given = transposed @ (weights * first) - second
            step = self._iterated(weights, of_states, given) if self._iterates else None
            if step is None:  # from then on, since a chain that mixes slowly won't get better
                self._iterates = False
                factorised[:] = factorised or [_factorised(moves, weights, of_states)]
                step = factorised[0](given)
            return step, weights * (first - moves @ step)

        return solve

    def _iterated(self, weights: Array, diagonal: Array, given: Array) -> Array | None:
        """By conjugate gradients, since the factors of a well-mixed chain's matrix are dense."""
        moves, transposed = self._moves, self._moves.T
        scale = (transposed.power(2) @ weights + diagonal) ** -0.5

        def product(scaled: Array) -> Array:
            step = scale * scaled
            return np.asarray(scale * (transposed @ (weights * (moves @ step)) + diagonal * step))

        system = LinearOperator((len(given),) * 2, product, dtype=float)
        step, failed = cg(system, scale * given, rtol=1e-4, maxiter=_MOST_ITERATIONS)
        return None if failed else scale * step


class _FeatureProgram(FlowProgram):
    """K has rank d, which leaves an equation for each state and for each feature."""

    _least_product = 1e-12

    def __init__(self, regression: Regression, prior: float, allowed: Array) -> None:
        super().__init__(regression, prior, allowed)
        assert isinstance(regression, GivenRegression)
        (states, actions), table = allowed.shape, regression.table
        # In these features Λ is the identity.
        root = np.linalg.cholesky(regression.gram)
        self._phi = linalg.solve_triangular(root, table.reshape(allowed.size, -1).T, lower=True).T
        onward = linalg.solve_triangular(root, regression.flow(np.eye(states)), lower=True)
        own = self._phi[self._pairs]
        self._moves = np.eye(states)[self._pairs // actions] - regression.gamma * own @ onward
        self._both = np.hstack([self._moves, own])

    def _pushes(self, visits: Array) -> Array:
        return np.asarray(self._phi @ (visits.ravel() @ self._phi)).reshape(self._shape)

    def _newton(self, kappa: float, of_pairs: Array, of_states: Array) -> _Solve:
        both, spare = self._both, np.zeros(self._phi.shape[1])
        # Near the optimum, rounding could otherwise make the matrix singular.
        diagonal = np.append(of_states, spare + 1 / kappa) + 1e-14 * (1 / of_pairs) @ both**2
        factorised = _factorised(both, 1 / of_pairs, diagonal)

        def solve(first: Array, second: Array) -> tuple[Array, Array]:
            step = factorised(both.T @ (first / of_pairs) - np.append(second, spare))
            return step[: len(second)], (first - both @ step) / of_pairs

        return solve


def _factorised(rows: Any, weights: Array, diagonal: Array) -> Callable[[Array], Array]:
    """A solver for rowsᵀ diag(weights) rows + diag(diagonal)."""
    matrix = rows.T @ (rows * weights[:, None])
    is_sparse = bool(sparse.issparse(matrix))
    if is_sparse and len(diagonal) > _MOST_DENSE_STATES:
        return splu((matrix + sparse.diags_array(diagonal)).tocsc()).solve
    matrix = matrix.toarray() if is_sparse else matrix
    matrix[np.diag_indices_from(matrix)] += diagonal
    return partial(linalg.lu_solve, linalg.lu_factor(matrix), check_finite=False)
