"""What a log shows about the policy that made it."""

import numpy as np

from ...algorithms.guards.support import Support
from ...envs.data.dataset import Dataset
from ...envs.spaces import count
from ...envs.streams import stream
from ...envs.types import Array

#: A Brownian bridge strays this far with a chance of about 1 in 8,000.
_FARTHEST = 2.2
_MOST_ROWS, _FEWEST_ROWS, _ERRORS = 20_000, 40, 3.0


def drifts(residuals: Array, episode_ids: Array) -> bool:
    """Whether residuals, which sum to about 0, have a level that changes along the log."""
    by_episode = np.bincount(episode_ids, residuals)
    by_episode -= by_episode.mean()
    return bool(np.abs(by_episode.cumsum()).max() > _FARTHEST * np.linalg.norm(by_episode) + 1e-6)


def actions_drift(data: Dataset, support: Support) -> bool:
    """Whether, in like states, early and late rows take different actions."""
    places, shares = support.places(data.observations), support.shares
    return any(
        drifts((data.actions == action) - shares[places, action], data.episode_ids)
        for action in range(shares.shape[1])
    )


def rewards_drift(data: Dataset, support: Support) -> bool:
    """Whether the same action, in like states, earns more in one part of the log."""
    pairs = support.places(data.observations) * count(data.action_space) + data.actions
    means = np.bincount(pairs, data.rewards) / np.bincount(pairs).clip(min=1)
    return drifts(data.rewards - means[pairs], data.episode_ids)


def propensities_vary(data: Dataset) -> bool:
    """Whether one numbered state and action has several, so that the logger saw something more."""
    if data.propensities is None or data.observations.ndim > 1:
        return False
    pairs = data.observations * count(data.action_space) + data.actions
    one_of_each = np.zeros(pairs.max() + 1)
    one_of_each[pairs] = data.propensities
    return not np.allclose(one_of_each[pairs], data.propensities, rtol=0.02, atol=0)


def vectors_foretell_actions(data: Dataset, support: Support, seed: int) -> bool:
    """Whether a tree, or else a forest on rows that it has not seen, finds the action from s."""
    from sklearn.ensemble import ExtraTreesClassifier

    if len(support.shares) > 1 or len(data) < _FEWEST_ROWS:
        return True
    fitted, tried = np.array_split(stream(seed, "logger").permutation(len(data))[:_MOST_ROWS], 2)
    forest = ExtraTreesClassifier(20, min_samples_leaf=5, max_features=0.5, random_state=0)
    forest.fit(data.observations[fitted], data.actions[fitted])
    probs = forest.predict_proba(data.observations[tried])
    taken = data.actions[tried][:, None] == forest.classes_
    hits = ((probs - probs.mean(axis=0)) * (taken - taken.mean(axis=0))).sum(axis=1)
    return bool(hits.sum() > _ERRORS * np.linalg.norm(hits) + 1e-9)
