"""The batch value-function tournament, which ranks candidates by their own Q-functions."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.data.masks import bars
from ...envs.policy import Mixture, Policy, members_of, scored_actions
from ...envs.streams import stream
from ...envs.types import Array

_BINS = (4, 16, 64, 256)


def tournament_scores(
    policies: Sequence[Policy | Mixture], data: Dataset, gamma: float, seed: int
) -> list[float]:
    """Each policy's loss, negated. It is NaN for one that has no finite values."""
    pairs = [_values_and_backups(members_of(p)[-1], data, gamma, seed) for p in policies]
    values, backups = map(np.array, zip(*pairs, strict=True))
    usable, losses = np.isfinite(values + backups).all(axis=1), np.full(len(policies), np.nan)
    if usable.any():
        losses[usable] = tournament_losses(values[usable], backups[usable], data.value_range(gamma))
    return [-float(loss) for loss in losses]


def tournament_losses(values: Array, backups: Array, value_range: tuple[float, float]) -> Array:
    """BVFT (Xie and Jiang 2021), at each candidate's best resolution (Zhang and Jiang 2021).

    https://arxiv.org/abs/2008.04990 and https://arxiv.org/abs/2110.14000

    Rows are grouped by the binned values of candidates i and j. The loss of i is the root mean
    square of Qᵢ less its group's mean backup, against the worst j. From (K, N) to (K,). The bins
    span the values that are in range, so that one diverged candidate can't put the rest in one bin.
    """
    held = values.clip(*value_range)
    places = (held - held.min()) / (np.ptp(held) or 1.0)
    losses = np.empty((len(_BINS), len(values), len(values)))
    for k, bins in enumerate(_BINS):
        binned = np.minimum(places * bins, bins - 1).astype(np.int64)
        for i, j in np.ndindex(losses.shape[1:]):
            groups = binned[i] * bins + binned[j]
            means = np.bincount(groups, backups[i])[groups] / np.bincount(groups)[groups]
            losses[k, i, j] = np.sqrt(np.mean((values[i] - means) ** 2))
    return np.asarray(losses.max(axis=2).min(axis=0))


def _values_and_backups(
    policy: Policy, data: Dataset, gamma: float, seed: int
) -> tuple[Array, Array]:
    """Its Q(s, a), and r + γ max Q(s′, ·). For continuous actions its actor picks."""
    states = data.next_observations
    try:
        if isinstance(data.action_space, Discrete):
            next_values = (policy.q_values(states) - bars(data.action_mask, states)).max(axis=1)
        else:
            actions = scored_actions(policy, states, stream(seed, "evaluated actions"))
            next_values = policy.action_values(states, actions)
        values = policy.action_values(data.observations, data.actions)
    except NotImplementedError:
        values = next_values = np.full(len(data), np.nan)
    return values, data.rewards + gamma * np.where(data.terminals, 0.0, next_values)
