"""For whom a policy differs from the log, and where the log is thin, as a few plain groups."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete

from ....envs.data.dataset import Dataset
from ....envs.data.episodes import steps
from ....envs.io.tables.encoding import TableEncoding
from ....envs.policy import Policy, scored_probs
from ....envs.types import Array
from ...ope.doubly_robust import WeightedEvaluator

#: A decision is thin if fewer similar rows than this took the same action.
THIN_ROWS = 2
_MOST_ROWS, _GROUPS, _LEAST_SHARE = 10_000, 6, 0.02


class _Feature(NamedTuple):
    """A column of numbers or, with a category, a flag for that."""

    name: str
    category: str | None = None


class Differences:
    """A policy beside the log, on a sample of the rows of `data`."""

    def __init__(
        self,
        data: Dataset,
        policy: Policy,
        encoding: TableEncoding | None,
        evaluator: WeightedEvaluator,
    ) -> None:
        rows = np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS]
        states, self._logged = data.observations[rows], data.actions[rows]
        if isinstance(data.action_space, Discrete):
            actions = int(data.action_space.n)
            self._logged = np.eye(actions)[self._logged]
            self._chosen = scored_probs(policy, states, actions)
            self._names = encoding.actions if encoding else list(map(str, range(actions)))
        else:
            self._chosen, self._names = policy.act(states), None
        support = evaluator.support(states, steps(data.episode_ids)[rows], self._chosen)
        self._is_thin = support < THIN_ROWS
        self._inputs, self._features = _features(states, encoding)

    @property
    def thin_share(self) -> float:
        return float(self._is_thin.mean())

    def actions(self) -> pd.DataFrame:
        """Each action's share of the decisions, or the mean of each continuous one."""
        shown = "{:.0%}" if self._names else "{:.3g}"
        names = self._names or [f"mean of column {k + 1}" for k in range(self._logged.shape[1])]
        means = {
            "in the log": self._logged.mean(axis=0),
            "by the policy": self._chosen.mean(axis=0),
        }
        return pd.DataFrame(means).map(shown.format).assign(action=names)[["action", *means]]

    def changes(self) -> pd.DataFrame:
        """Groups within which the policy acts alike."""
        return pd.DataFrame(
            {
                "for whom": name,
                "share of rows": f"{members.mean():.0%}",
                "the log": self._usual(self._logged[members]),
                "the policy": self._usual(self._chosen[members]),
            }
            for name, members in self._groups(self._chosen)
        )

    def thin_places(self) -> pd.DataFrame:
        """Groups in which a tenth or more of the policy's decisions are thin."""
        return pd.DataFrame(
            {
                "where": name,
                "share of rows": f"{members.mean():.0%}",
                "the policy": self._usual(self._chosen[members]),
                "thin decisions": f"{self._is_thin[members].mean():.0%}",
            }
            for name, members in self._groups(self._is_thin.astype(float))
            if self._is_thin[members].mean() >= 0.1
        )

    def _usual(self, actions: Array) -> str:
        means = actions.mean(axis=0)
        if self._names is None:
            return ", ".join(f"{mean:.3g}" for mean in means)
        return f"{self._names[means.argmax()]} ({means.max():.0%})"

    def _groups(self, targets: Array) -> Iterator[tuple[str, Array]]:
        """The leaves of a small tree, largest first."""
        from sklearn.tree import DecisionTreeRegressor

        fitted = DecisionTreeRegressor(
            max_leaf_nodes=_GROUPS, min_samples_leaf=_LEAST_SHARE, random_state=0
        ).fit(self._inputs, targets)
        leaves = fitted.apply(self._inputs)
        names = dict(self._described(fitted.tree_, 0, {}))
        for leaf in pd.Series(leaves).value_counts().index:
            yield names[leaf], leaves == leaf

    def _described(
        self, tree: Any, node: int, conditions: dict[tuple[int, bool], str]
    ) -> Iterator[tuple[int, str]]:
        """Each leaf under `node`. Of two limits on one side of a column, the later stands."""
        if tree.children_left[node] < 0:
            yield node, " and ".join(conditions.values()) or "every row"
            return
        (name, category), limit = self._features[tree.feature[node]], tree.threshold[node]
        for child, is_above in (
            (tree.children_left[node], False),
            (tree.children_right[node], True),
        ):
            if category is None:
                rounded = float(f"{limit:.4g}")  # so that 70,500 is not shown as 7.05e+04
                text = f"{name} {'>' if is_above else '≤'} {rounded:.12g}"
            else:
                text = f"{name} is {'' if is_above else 'not '}{category or 'missing'}"
            side = int(tree.feature[node]), is_above
            yield from self._described(tree, child, conditions | {side: text})


def _features(states: Array, encoding: TableEncoding | None) -> tuple[Any, list[_Feature]]:
    """The states as columns that a reader would know, and what each column is."""
    from sklearn.preprocessing import OneHotEncoder

    if states.ndim == 1:
        labels = pd.DataFrame({"state": states.astype(str)})
        if encoding and encoding.states:
            known = [state[: len(encoding.features)] for state in encoding.states]
            labels = pd.DataFrame(known, columns=list(encoding.features)).iloc[states]
        encoder = OneHotEncoder(dtype=np.float32).fit(labels)
        pairs = zip(labels, encoder.categories_, strict=True)
        return encoder.transform(labels), [_Feature(str(n), c) for n, own in pairs for c in own]
    if encoding is None:
        return states, [_Feature(f"column {k}") for k in range(states.shape[1])]
    features = []
    for name, categories in encoding.features.items():
        features += [_Feature(name, c) for c in categories] if categories else [_Feature(name)]
        features += [_Feature(name, "")] * (name in encoding.fills)
    masks = encoding.actions if encoding.allowed and encoding.actions else []
    return states, [*features, *(_Feature(action, "allowed") for action in masks)]
