"""Features that were recorded after the action, and so can't be known when deciding."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from ...envs.data.dataset import Dataset
from ...envs.errors import InputError
from ...envs.spaces import count, kind_of
from ...envs.types import Array
from ..estimators.horizon import is_one_step
from .log import Log

_MOST_ROWS, _FEWEST_ROWS, _BINS = 200_000, 30, 6
_FALSE_ALARM, _CHANCE, _ROUNDING = 1e-4, 1e-3, 0.05
_STATE_NAMES = ("state", "obs", "observation")


def refuse_outcomes(log: Log) -> None:
    """If the user named the features, only the propensities can overrule that."""
    data = log.data
    if kind_of(data.observation_space, data.action_space) == "control" or len(data) < _FEWEST_ROWS:
        return
    rows = slice(None, None, 1 + len(data) // _MOST_ROWS)
    features = log.features(rows)
    is_testable = data.propensities is not None and overweighted(data, 0 * data.actions) is None
    is_doubted = log.are_features_guessed and is_one_step(data)
    leave_out = "Leave it out" + " with --ignore" * (log.encoding is not None)
    for name, column in features.items():
        if (
            is_testable
            and overweighted(data, _bins(column), rows, len(features.columns)) is not None
        ):
            raise InputError(
                f"{name} foretells the action better than the propensities do, so it was recorded "
                f"after the action. {leave_out}. If it was known before, the propensities are wrong"
            )
        if (
            is_doubted
            and name not in _STATE_NAMES
            and _gives(column, data.actions[rows], data.rewards[rows])
        ):
            raise InputError(
                f"the reward can be worked out from {name}, so that seems to be an outcome, and no "
                f"feature. {leave_out}. If it was known before the action, name it in --features"
            )


def overweighted(
    data: Dataset, groups: Array, rows: slice = slice(None), tests: int = 1
) -> int | None:
    """An action that some group of rows takes more often than the propensities allow.

    In any group that is fixed before the action, 1/p summed over one action's rows averages the
    group's size, or less where that action has no chance.
    """
    assert data.propensities is not None
    width, inverse = count(data.action_space), 1 / data.propensities[rows]
    sizes = np.bincount(groups)[:, None]
    totals, squares = (
        np.bincount(groups * width + data.actions[rows], own, sizes.size * width).reshape(-1, width)
        for own in (inverse, inverse * (inverse - 1))
    )
    errors = -ndtri(_FALSE_ALARM / (tests * totals.size))
    is_over = totals - (1 + _ROUNDING) * sizes > errors * np.sqrt(squares)
    return int(is_over.any(axis=0).argmax()) if is_over.any() else None


def cause_or_effect(log: Log) -> str | None:
    """A guessed feature of single decisions that goes with the action, whichever came first."""
    if not (log.are_features_guessed and is_one_step(log.data)):
        return None
    tests = _dependence(log)
    clear = [name for name, (_, chance) in tests.items() if chance * len(tests) < _CHANCE]
    return max((n for n in clear if n not in _STATE_NAMES), key=tests.__getitem__, default=None)


def best_predictor(log: Log) -> str:
    """The feature that says most about the logged action."""
    tests = _dependence(log)
    return max(tests, key=tests.__getitem__)


def _dependence(log: Log) -> dict[str, tuple[float, float]]:
    """For each feature, a G-test against the action: its statistic, and its p-value."""
    from sklearn.metrics import mutual_info_score

    rows = slice(None, None, 1 + len(log.data) // _MOST_ROWS)
    actions, tests = log.data.actions[rows], {}
    taken = len(np.unique(actions))
    for name, own in log.features(rows).items():
        bins = _bins(own)
        freedom = (len(np.unique(bins)) - 1) * (taken - 1)
        statistic = 2 * len(actions) * mutual_info_score(bins, actions)
        tests[str(name)] = statistic, float(chdtrc(freedom, statistic)) if freedom else 1.0
    return tests


def _bins(column: "pd.Series[float]") -> Array:
    """Categories, or quantiles. Missing numbers, and the commonest one, have a bin of their own."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(column.cat.codes, dtype=np.int64) + 1
    values = column.to_numpy()
    usual = column.head(2000).mode().max()
    others = values[(values != usual) & ~np.isnan(values)]
    edges = np.quantile(others[:20_000], np.arange(1, _BINS) / _BINS) if len(others) else []
    return np.select(
        [np.isnan(values), values == usual], [0, 1], 2 + np.searchsorted(edges, values)
    )


def _gives(column: "pd.Series[float]", actions: Array, rewards: Array) -> bool:
    """Whether the column settles the reward, and does so in the same sense for every action."""
    taken = pd.Series(rewards).groupby(actions)
    surplus = rewards - taken.transform("mean").to_numpy()
    if not np.abs(surplus).max() > 1e-9 * np.abs(rewards).max():
        return False
    is_label = isinstance(column.dtype, pd.CategoricalDtype)
    values = np.asarray(column.cat.codes if is_label else column.fillna(0), dtype=float)
    if is_label and len(np.unique(values)) > 2:
        labels = pd.to_numeric(column.cat.categories.to_series(), errors="coerce").to_numpy(float)
        values = np.nan_to_num(labels)[column.cat.codes]
    # One of them is 0, or at its commonest, just where the other is.
    is_paid = rewards != taken.transform(lambda own: own.mode().iloc[0]).to_numpy()
    for side in (is_paid, ~is_paid):
        if (
            min(side.sum(), (~side).sum()) >= _FEWEST_ROWS / 3
            and np.ptp(rest := values[~side]) == 0
        ):
            # Two labels that match two rewards would only be a task with no noise.
            is_varied = len(np.unique(values)) > 2 or len(np.unique(rewards)) > 2 * (
                actions.max() + 1
            )
            if is_varied and (values[side] != rest[0]).all():
                return True
    centred = values - pd.Series(values).groupby(actions).transform("mean").to_numpy()
    spreads = np.bincount(actions, centred**2)
    slopes = np.bincount(actions, centred * surplus) / np.where(spreads > 0, spreads, np.inf)
    is_exact = (
        np.square(surplus - slopes[actions] * centred).sum() < 1e-3 * np.square(surplus).sum()
    )
    varied = slopes[spreads > 0]
    return bool(is_exact and len(varied) > 1 and (varied * varied[0] > 0).all())
