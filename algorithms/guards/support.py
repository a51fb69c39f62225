"""Which actions a log shows in each state, and a policy that keeps to those."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike
from scipy.special import chdtri

from ...envs.data.counts import pair_counts
from ...envs.data.dataset import Dataset
from ...envs.data.masks import ActionMask
from ...envs.policy import DataPolicy, DiscretePolicy, Policy, scored_probs
from ...envs.spaces import count, finite_rows
from ...envs.storable import Storable
from ...envs.types import Array
from .limits import allowed_probs
from .margins import Margins

_MOST_ROWS, _LEAF_ROWS, _MOST_LEAVES = 30_000, 20, 256
#: A leaf's edges are a little off, so a row or two may have strayed in.
_FEWEST_IN_A_LEAF = 3
#: The chance that noise passes for a split, for about 20 distinct cuts of one column.
_FALSE_SPLIT = 0.01 / 20


@dataclass(frozen=True, eq=False)
class Tree(Storable, stored_as="decision-tree"):
    """From vectors to the numbers of its leaves. A leaf is its own child."""

    columns: Array
    thresholds: Array
    children: Array  # (nodes, 2)
    leaves: Array
    depth: int

    @classmethod
    def of_actions(cls, data: Dataset) -> Self:
        """It splits wherever the logged actions differ by more than noise."""
        from sklearn.tree import DecisionTreeClassifier

        rows = np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS]
        states, actions = data.observations[rows], data.actions[rows]
        surprising = chdtri(max(count(data.action_space) - 1, 1), _FALSE_SPLIT / states.shape[1])
        tree = (
            DecisionTreeClassifier(
                criterion="entropy",
                min_samples_leaf=_LEAF_ROWS,
                max_leaf_nodes=_MOST_LEAVES,
                min_impurity_decrease=surprising / (2 * len(rows) * math.log(2)),
                random_state=0,
            )
            .fit(states, actions)
            .tree_
        )
        is_leaf, nodes = tree.children_left < 0, np.arange(tree.node_count)
        children = np.where(is_leaf, nodes, [tree.children_left, tree.children_right]).T
        leaves = is_leaf.cumsum() - 1
        return cls(
            tree.feature.clip(min=0), tree.threshold.copy(), children, leaves, tree.max_depth
        )

    def __call__(self, observations: Array) -> Array:
        rows, nodes = np.arange(len(observations)), np.zeros(len(observations), dtype=np.int64)
        for _ in range(self.depth):
            is_above = observations[rows, self.columns[nodes]] > self.thresholds[nodes]
            nodes = self.children[nodes, is_above.astype(np.int64)]
        return np.asarray(self.leaves[nodes])


@dataclass(frozen=True, eq=False)
class Support(Storable, stored_as="log-support"):
    """How often a log took each action in each *place*: a numbered state, or a leaf of vectors."""

    counts: Array
    tree: Tree | None
    margins: Margins | None = None

    @classmethod
    def of(cls, data: Dataset) -> Self:
        if isinstance(data.observation_space, Discrete):
            return cls(pair_counts(data), None)
        tree = Tree.of_actions(data)
        counts = np.zeros((tree.leaves[-1] + 1, count(data.action_space)))
        np.add.at(counts, (tree(data.observations), data.actions), 1)
        return cls(counts, tree)

    def with_margins(self, data: Dataset) -> Self:
        """The same, kept back from the edge of any gap in the vectors that it was made from."""
        has_splits = self.tree is not None and len(self.counts) > 1
        return replace(self, margins=Margins.of(data)) if has_splits else self

    def places(self, observations: Array) -> Array:
        return observations if self.tree is None else self.tree(observations)

    @cached_property
    def usual(self) -> Array:
        """Each action's share of the whole log."""
        return np.asarray(self.counts.sum(axis=0) / self.counts.sum())

    @cached_property
    def shares(self) -> Array:
        """The behaviour in each place, and the `usual` one where there is no row."""
        totals = self.counts.sum(axis=1, keepdims=True)
        return np.where(totals > 0, self.counts / totals.clip(min=1), self.usual)

    @cached_property
    def shown(self) -> Array:
        return self.counts >= (1 if self.tree is None else _FEWEST_IN_A_LEAF)

    def kept(self, policy: Policy | None, observations: Array, mask: ActionMask | None) -> Array:
        """The policy's probabilities, with the behaviour's in place of any action not shown."""
        places = self.places(observations)
        behavior, shown = self.shares[places], self.shown[places]
        allowed = np.ones_like(shown) if mask is None else mask.at(observations)
        clear = allowed if self.margins is None else allowed & self.margins(observations)
        # The behaviour too keeps clear of gaps, unless that leaves it nothing.
        behavior = _first_with_any(behavior * clear, behavior * allowed, 1.0 * allowed)
        if policy is None:
            return np.asarray(behavior)
        if mask is None:
            probs = scored_probs(policy, observations, behavior.shape[1])
        else:
            probs = allowed_probs(policy, observations, allowed)
        shown = shown & clear
        return np.asarray(probs * shown + (probs * ~shown).sum(axis=1, keepdims=True) * behavior)


def _first_with_any(*weights: Array) -> Array:
    """Probabilities from the first of these that is not all zeros, row by row."""
    chosen = np.select([own.any(axis=1, keepdims=True) for own in weights], weights)
    return np.asarray(chosen / chosen.sum(axis=1, keepdims=True))


@dataclass(eq=False)
class SupportedPolicy(DataPolicy, DiscretePolicy, stored_as="supported-policy"):
    """A policy on vectors, kept to what the log shows."""

    #: With None, it imitates the behaviour everywhere.
    policy: Policy | None
    support: Support
    #: Whether each vector ends in a flag for each allowed action.
    is_masked: bool

    def probs(self, observations: ArrayLike) -> Array:
        mask = ActionMask(self.support.counts.shape[1]) if self.is_masked else None
        return self.support.kept(self.policy, finite_rows(observations), mask)


@dataclass(eq=False)
class ConstantPolicy(DataPolicy, DiscretePolicy, stored_as="constant-policy"):
    """The same probabilities in every state."""

    chances: Array

    def probs(self, observations: ArrayLike) -> Array:
        return np.tile(self.chances, (len(finite_rows(observations)), 1))
