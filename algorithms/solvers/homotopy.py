"""A solution of a piecewise-linear Bellman equation that is no contraction, by path following.

Let V also be held within τ of a starting point. At τ = 0 that point is the only solution. The
solutions for all τ form a piecewise-linear path from it, which can't return, and so leads to a V
that the extra bounds don't touch. This is complementary pivoting, as in Lemke's algorithm.
"""

from collections.abc import Callable

import numpy as np

from ...envs.types import Array

_PIVOTS_PER_STATE = 100
_MIN_RATE = 1e-9  # of the fastest value's. A slower slack is a tie between actions that are alike


def follow_path(
    backup: Callable[[Array], Array],
    evaluate: Callable[[Array, Array], Array],
    penalty: Array | float,
    bounds: tuple[float, float],
    start: Array,
) -> tuple[Array, int]:
    """The end of the path from `start`, and the number of pivots. See `BellmanEquation`.

    Each V(s) is the least of three caps: the best of its options, V_max, and start + τ. The options
    are the actions' values, V_min, and start − τ. A pivot changes one state's option or cap.
    """
    (low, high), states = bounds, np.arange(len(start))
    values, ones, width = start.clip(low, high), np.ones(len(start)), high - low
    q, at_zero = backup(values), backup(0 * values)
    options = np.column_stack([q - penalty, low * ones, values])
    option, actions = options.argmax(axis=1), q.shape[1]
    # Where a state lies on V_min or V_max, that bound is the tighter one as τ grows.
    caps = np.column_stack([options.max(axis=1), high * ones, values])
    cap = caps.argmin(axis=1)
    released: tuple[int, int] | None = None
    pivots = 0
    while (pivots := pivots + 1) < _PIVOTS_PER_STATE * len(start):
        pushes = 1.0 * (cap == 2) - ((cap == 0) & (option == actions + 1))
        if not pushes.any():
            break
        weights = (option[:, None] == np.arange(actions)) * (cap == 0)[:, None] * 1.0
        rates = evaluate(weights, pushes)
        speed = width / np.abs(rates).max()
        rates = speed * rates
        option_rates = np.column_stack([backup(rates) - at_zero, 0 * ones, -speed * ones])
        cap_rates = np.column_stack([option_rates[states, option], 0 * ones, speed * ones])
        slacks = _slacks(options, option, caps, cap)
        slack_rates = _slacks(option_rates, option, cap_rates, cap)
        # The path goes on away from the kink that it has just passed, even if τ then falls.
        sign = 1.0 if released is None or slack_rates[released] > 0 else -1.0
        closing = -sign * slack_rates
        lengths = np.where(closing > _MIN_RATE * width, slacks.clip(min=0), np.inf)
        lengths /= closing.clip(min=_MIN_RATE * width)
        state, column = divmod(int(lengths.argmin()), lengths.shape[1])
        if np.isinf(length := sign * lengths[state, column]):
            break
        values, options = values + length * rates, options + length * option_rates
        caps = caps + length * cap_rates
        if column < actions + 2:
            released, option[state] = (state, int(option[state])), column
        else:
            released, cap[state] = (state, actions + 2 + int(cap[state])), column - actions - 2
    return values.clip(low, high), pivots


def _slacks(options: Array, option: Array, caps: Array, cap: Array) -> Array:
    """How far each option is under the chosen one, and each cap over the chosen one."""
    states = np.arange(len(options))
    return np.hstack([options[states, option, None] - options, caps - caps[states, cap, None]])
