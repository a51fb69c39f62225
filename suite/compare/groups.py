"""For whom a policy differs from the log, and where the log is thin, as plain groups of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...algorithms.guards.support import Support
from ...envs.policy import Policy
from ...envs.streams import stream
from ...envs.types import Array
from ..estimators.terms import choices
from .log import Log

#: A decision is thin if fewer rows than this took the same action in a like state.
THIN_ROWS = 5
_MOST_VECTORS, _GROUPS, _LEAST_SHARE, _ACTIONS_NAMED = 10_000, 8, 0.02, 3
_TRIFLE = 0.005
_MAX_EXCEPTIONS = 50


class _Feature(NamedTuple):
    """A column of numbers or, with a category, a flag for that."""

    name: str
    category: str | None = None


class Differences:
    """A policy beside the behaviour: in every numbered state, or in a sample of vectors."""

    def __init__(self, log: Log, policy: Policy, support: Support | None) -> None:
        data, rng = log.data, stream(0, "groups")
        is_numbered = data.observations.ndim == 1
        if is_numbered and support:
            _, rows, sizes = np.unique(data.observations, return_index=True, return_counts=True)
        else:
            rows = rng.permutation(len(data))[:_MOST_VECTORS]
            sizes = np.ones(len(rows), dtype=np.int64)
        states, self._shares = data.observations[rows], sizes / sizes.sum()
        self._chosen, self._labels = (
            choices(policy, states, data, rng),
            log.labels if support else None,
        )
        if support:
            places = support.places(states)
            self._logged = support.shares[places]
            self._changes = np.abs(self._chosen - self._logged).sum(axis=1) / 2
            self._thin = (self._chosen * (support.counts[places] < THIN_ROWS)).sum(axis=1)
        else:
            self._logged, self._thin = data.actions[rows], np.zeros(len(rows))
            self._changes = np.linalg.norm(self._chosen - self._logged, axis=1)
        features = log.features(rows)
        if is_numbered and support:
            self._groups = [
                (_described(row), np.array([k]))
                for k, row in enumerate(features.to_dict("records") or [{}] * len(rows))
            ]
        else:
            self._groups = list(
                _leaves(features, self._chosen - self._logged if support else self._chosen)
            )

    @property
    def changed_share(self) -> float | None:
        """Of the discrete decisions."""
        return float(self._shares @ self._changes) if self._labels else None

    @property
    def thin_share(self) -> float:
        return float(self._shares @ self._thin)

    def actions(self) -> pd.DataFrame:
        """Each action's share of the decisions, or the mean of each continuous one."""
        names = self._labels or [f"mean of column {k + 1}" for k in range(self._logged.shape[1])]
        means = {
            "in the log": self._shares @ self._logged,
            "by the policy": self._shares @ self._chosen,
        }
        table = pd.DataFrame(means, pd.Index(names, name="action"))
        return table.map(_percent if self._labels else "{:.3g}".format).reset_index()

    def changes(self) -> pd.DataFrame:
        """Every group in which the policy changes anything, the most changes first.

        `share` is its part of all the changes, as a number.
        """
        amounts = self._shares * self._changes
        rows = [
            {
                "for whom": name,
                "share of rows": _percent(self._shares[members].sum()),
                "the log": self._usual(self._logged, members),
                "the policy": self._usual(self._chosen, members),
                "thin decisions": _percent(
                    np.average(self._thin[members], weights=self._shares[members])
                ),
                "share of the changes": _percent(share := amounts[members].sum() / amounts.sum()),
                "share": share,
            }
            for name, members in self._groups
            if self._changes[members].max() > 1e-6
        ]
        table = pd.DataFrame(rows, columns=[*rows[0]] if rows else ["share"])
        table = table if self._labels else table.drop(columns="thin decisions", errors="ignore")
        return table.sort_values("share", ascending=False, kind="stable")

    def _usual(self, actions: Array, members: Array) -> str:
        means = np.average(actions[members], axis=0, weights=self._shares[members])
        if self._labels is None:
            return ", ".join(f"{mean:.3g}" for mean in means)
        common = [k for k in np.argsort(-means, kind="stable") if means[k] >= _TRIFLE]
        named = ", ".join(
            f"{self._labels[k]}\u00a0({means[k]:.0%})" for k in common[:_ACTIONS_NAMED]
        )
        return named + ", …" * (len(common) > _ACTIONS_NAMED)


def exceptions(log: Log, policy: Policy, action: int) -> str:
    """The logged rows in which a policy may take another action than this one. Empty if none."""
    states = log.data.observations
    is_other = policy.probs(states)[:, action] < 1 - 1e-6
    if not is_other.any():
        return ""
    if states.ndim > 1:
        rows = stream(0, "groups").permutation(len(states))[:_MOST_VECTORS]
        leaves = _leaves(log.features(rows), 1.0 * is_other[rows])
        where = [f"mostly where {n}" for n, own in leaves if is_other[rows][own].mean() > 0.5]
    else:
        numbers, rows = np.unique(states, return_index=True)
        is_private = log.private[numbers]
        features = log.features(rows[is_other[rows] & ~is_private])
        shown = features.head(_MAX_EXCEPTIONS)
        if len(shown.columns) == 1 and len(shown):
            values = ", ".join(str(value) or "missing" for value in shown.iloc[:, 0])
            where = [f"where {shown.columns[0]} is {values}"]
        else:
            where = [f"where {_described(row)}" for row in shown.to_dict("records")]
        if more := len(features) - len(shown):
            where.append(f"in {more:,} more states")
        if rare := (is_other[rows] & is_private).sum():
            where.append(f"in {rare:,} states that are too rare to be saved")
    return f"{_percent(is_other.mean())} of the rows" + f": {'; '.join(where)}" * bool(where)


def _percent(share: float) -> str:
    return "under 0.1%" if 1e-9 < share < 0.0005 else f"{share:.1%}"


def _described(row: dict[Any, Any]) -> str:
    return (
        " and ".join(
            f"{name} is {value if value != '' else 'missing'}" for name, value in row.items()
        )
        or "every row"
    )


def _leaves(features: pd.DataFrame, targets: Array) -> Iterator[tuple[str, Array]]:
    """The leaves of a small tree, in which the targets are alike, and the rows in each."""
    from sklearn.tree import DecisionTreeRegressor

    columns: dict[_Feature, Any] = {_Feature("nothing"): np.zeros(len(features))}
    for name, cells in features.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            shares = cells.value_counts(normalize=True)
            columns |= {
                _Feature(str(name), str(c)): cells == c
                for c in shares.index[shares >= _LEAST_SHARE]
            }
        else:
            columns[_Feature(str(name))] = cells.fillna(cells.median()).fillna(0)
            columns[_Feature(str(name), "")] = cells.isna()
    inputs = np.column_stack([np.asarray(own, dtype=np.float32) for own in columns.values()])
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_GROUPS,
        min_samples_leaf=_LEAST_SHARE,
        min_impurity_decrease=1e-4 * float(np.square(targets).mean()) + 1e-12,
        random_state=0,
    )
    leaves = tree.fit(inputs, targets).apply(inputs)
    for leaf, name in _conditions(tree.tree_, list(columns), 0, {}):
        yield name, np.flatnonzero(leaves == leaf)


def _conditions(
    tree: Any, features: list[_Feature], node: int, above: dict[tuple[int, bool], str]
) -> Iterator[tuple[int, str]]:
    """Each leaf under `node`. Of two limits on one side of a column, the later stands."""
    if tree.children_left[node] < 0:
        yield node, " and ".join(above.values()) or "every row"
        return
    (name, category), limit = features[tree.feature[node]], tree.threshold[node]
    for child, is_above in ((tree.children_left[node], False), (tree.children_right[node], True)):
        if category is None:
            rounded = float(f"{limit:.4g}")  # so that 70,500 is not shown as 7.05e+04
            text = f"{name} {'>' if is_above else '≤'} {rounded:.12g}"
        else:
            text = f"{name} is {'' if is_above else 'not '}{category or 'missing'}"
        side = int(tree.feature[node]), is_above
        yield from _conditions(tree, features, child, above | {side: text})
