"""Choosing among candidate policies from held-out episodes alone. A higher score is better."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from gymnasium.spaces import Discrete

from ...envs.data.dataset import Dataset
from ...envs.data.subsets import split_episodes
from ...envs.policy import Mixture, Policy, members_of, scored_actions, scored_probs
from ...envs.spaces import count
from ...envs.streams import stream
from ...envs.types import Array
from .assessment import Assessor
from .fqe import Evaluator

HELD_OUT_SHARE = 0.5
EPS_SCALE = 0.03
#: The estimates that an `Assessor` gives, by their names as selectors.
ESTIMATES = ("importance_weighted", "doubly_robust", "cautious")
_BINS = (4, 16, 64, 256)


def split_for_selection(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Episodes to train the candidates on, and others to score them on."""
    shares = (1 - HELD_OUT_SHARE, HELD_OUT_SHARE)
    train, held_out = split_episodes(data, shares, stream(seed, "selection"))
    return train, held_out


def held_out_scores(
    policies: Sequence[Policy | Mixture], held_out: Dataset, gamma: float, seed: int
) -> list[dict[str, float]]:
    """Each selector's score for each policy. It is NaN where a selector has nothing to go on."""
    evaluator, assessor = Evaluator(held_out, gamma, seed), Assessor(held_out, None, gamma, seed)
    pessimistic = partial(evaluator.pessimistic_value, eps_scale=EPS_SCALE)
    pairs = [_values_and_backups(members_of(p)[-1], held_out, gamma, seed) for p in policies]
    values, backups = map(np.array, zip(*pairs, strict=True))
    usable, losses = np.isfinite(values + backups).all(axis=1), np.full(len(policies), np.nan)
    if usable.any():
        losses[usable] = tournament_losses(
            values[usable], backups[usable], held_out.value_range(gamma)
        )
    return [
        {
            "fqe": _over_members(evaluator.value, policy, held_out),
            "bvft": -float(loss),
            "pessimistic_value": _over_members(pessimistic, policy, held_out),
        }
        | estimates_of(policy, assessor, held_out)
        for policy, loss in zip(policies, losses, strict=True)
    ]


def estimates_of(policy: Policy | Mixture, assessor: Assessor, data: Dataset) -> dict[str, float]:
    """Each of `ESTIMATES`, as a mean over the members of a mixture."""
    if not all(acts_soundly(member, data) for member in members_of(policy)):
        return dict.fromkeys(ESTIMATES, np.nan)
    found = map(assessor.assess, members_of(policy))
    means = np.mean(
        [(a.importance_weighted, a.doubly_robust, a.lower_bound) for a in found], axis=0
    )
    return dict(zip(ESTIMATES, means.tolist(), strict=True))


def tournament_losses(values: Array, backups: Array, value_range: tuple[float, float]) -> Array:
    """BVFT (Xie and Jiang 2021), at each candidate's best resolution (Zhang and Jiang 2021).

    https://arxiv.org/abs/2008.04990 and https://arxiv.org/abs/2110.14000

    Rows are grouped by the binned values of candidates i and j. The loss of i is the root mean
    square of Qᵢ less its group's mean backup, against the worst j. From (K, N) to (K,). The bins
    span the value range, so that one diverged candidate can't put all the others in a single bin.
    """
    low, high = value_range
    places = (values.clip(low, high) - low) / ((high - low) or 1.0)
    losses = np.empty((len(_BINS), len(values), len(values)))
    for k, bins in enumerate(_BINS):
        binned = np.minimum(places * bins, bins - 1).astype(np.int64)
        for i, j in np.ndindex(losses.shape[1:]):
            groups = binned[i] * bins + binned[j]
            means = np.bincount(groups, backups[i])[groups] / np.bincount(groups)[groups]
            losses[k, i, j] = np.sqrt(np.mean((values[i] - means) ** 2))
    return np.asarray(losses.max(axis=2).min(axis=0))


def acts_soundly(policy: Policy, data: Dataset) -> bool:
    outputs = policy.probs if isinstance(data.action_space, Discrete) else policy.act
    try:
        return bool(np.isfinite(outputs(data.initial_observations)).all())
    except NotImplementedError:
        return True


def _over_members(
    score: Callable[[Policy], float], policy: Policy | Mixture, data: Dataset
) -> float:
    members = members_of(policy)
    return float(np.mean([score(m) if acts_soundly(m, data) else np.nan for m in members]))


def _values_and_backups(
    policy: Policy, data: Dataset, gamma: float, seed: int
) -> tuple[Array, Array]:
    """The candidate's own Q(s, a), and r + γ Q(s′, π)."""
    states = data.next_observations
    try:
        if isinstance(data.action_space, Discrete):
            probs = scored_probs(policy, states, count(data.action_space))
            next_values = (probs * policy.q_values(states)).sum(axis=1)
        else:
            actions = scored_actions(policy, states, stream(seed, "evaluated actions"))
            next_values = policy.action_values(states, actions)
        values = policy.action_values(data.observations, data.actions)
    except NotImplementedError:
        values = next_values = np.full(len(data), np.nan)
    return values, data.rewards + gamma * np.where(data.terminals, 0.0, next_values)
