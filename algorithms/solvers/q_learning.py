"""The fixed point of Q-learning on a finite task, from its counts and with no gradient steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from ...envs.data.counts import move_counts, pair_counts
from ...envs.data.masks import bars
from ...envs.policy import Policy, TablePolicy, greedy
from ...envs.tasks.mdp import averaging_matrix
from ...envs.types import Array
from ..agent import Run
from .markov_chain import DiscountedChain
from .softmax_fit import SoftmaxFit

_TOLERANCE = 1e-5  # of the reward unit
_POLICY_ITERATIONS, _MOST_BACKUPS = 40, 5000


def solve_q_learning(
    run: Run, settings: Mapping[str, Any], *, alpha: float = 0.0, allowed: Array | None = None
) -> Policy:
    """The greedy policy where a neural agent's updates would come to rest.

    Args:
        run: The run, to which the policy is reported.
        settings: From `NeuralAgent.settings_for`, for the units and the range of values.
        alpha: The weight of a penalty on logsumexp Q(s, ·) − Q(s, a).
        allowed: A mask (S, A) of the actions that may be backed up and taken.
    """
    data, level, unit = run.data, settings["value_level"], settings["reward_unit"]
    low, high = settings["lowest_value"], settings["highest_value"]
    counts = pair_counts(data).astype(float)
    shares = 1 / np.maximum(counts, 1)
    rewards = shares * pair_counts(data, data.rewards) / unit
    moves = sparse.diags_array(shares.ravel()) @ move_counts(data)
    fit = SoftmaxFit(counts, counts, alpha, data.features)
    barred = np.where(True if allowed is None else allowed, 0.0, np.inf)
    barred = barred + bars(data.action_mask, np.arange(len(counts)))
    table = np.zeros(counts.shape)  # Q less `level`, which is what untrained weights give
    values, backups = np.full(len(table), level), 0
    while (backups := backups + 1) < _MOST_BACKUPS:
        targets = rewards + run.gamma * (moves @ values).reshape(counts.shape) - level
        # A table's backup is a contraction, so sweeps finish whatever policy iteration leaves.
        leaps = data.features is None and backups <= _POLICY_ITERATIONS
        before, table = table, fit.minimum(targets, table) if leaps else fit.step(table, targets)
        best = level + (table - barred).max(axis=1)
        change = best.clip(low, high) - values
        if max(np.abs(change).max(), 0 if leaps else np.abs(table - before).max()) < _TOLERANCE:
            break
        if leaps:
            chosen = greedy(table - barred) * ((low < best) & (best < high))[:, None]
            onward = averaging_matrix(fit.sensitivity(table, chosen)) @ moves
            change = DiscountedChain(onward, run.gamma).values(change)
        values = (values + change).clip(low, high)
    probs, q = greedy(table - barred, 1e-9), unit * (level + table)
    estimate = float((probs * q).sum(axis=1)[data.initial_observations].mean())
    policy = TablePolicy(
        probs, q, sampled=False, value_estimate=data.held_estimate(estimate, run.gamma)
    )
    run.report(backups, policy)
    return policy
