"""The posterior against Gaussian conditioning, written out with full matrices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from pessibench.algorithms.solvers.counted_model import TransitionCounts
from pessibench.algorithms.solvers.shrinkage import Prior, Shrinkage
from pessibench.envs import Dataset, make_task

FLAT = 1e6


def bandit(means, chances, rows, seed=0):
    rng = np.random.default_rng(seed)
    states = rng.integers(len(means), size=rows)
    actions = (rng.random((rows, 1)) > chances.cumsum(axis=1)[states, :-1]).sum(axis=1)
    rewards = means[states, actions] + rng.normal(size=rows)
    return Dataset.from_arrays(
        observations=states, actions=actions, rewards=rewards, terminals=np.ones(rows)
    )


def shrinkage(data):
    return Shrinkage.of(TransitionCounts.of(data, 0.9))


def test_a_states_posterior_is_gaussian_conditioning_on_its_rows():
    data = bandit(np.array([[0.0, 1.0, -1.0, 0.5]]), np.array([[0.6, 0.0, 0.3, 0.1]]), 40)
    actions, rewards, trust, spread = data.actions, data.rewards, 0.7, 0.3
    counts = np.bincount(actions)
    weights = np.minimum(5 / counts[actions], 1)
    squares = (rewards - np.average(rewards, weights=weights)) ** 2
    scale = np.sqrt(weights @ squares / (weights.sum() - 1))
    within = (rewards - (np.bincount(actions, rewards) / counts.clip(min=1))[actions]) ** 2
    freedom = 1 - 1 / counts[actions]
    overall = (weights @ within + scale**2) / (weights @ freedom + 2)
    usual, other = (
        (within[rows].sum() + 5 * overall) / (freedom[rows].sum() + 5)
        for rows in (actions == 0, actions > 0)
    )
    noise = np.where(actions == 0, usual, max(usual, other))
    mean, covariance = trust * scale * np.log(counts + 0.5), FLAT + spread * scale**2 * np.eye(4)
    gain = covariance[:, actions] @ np.linalg.inv(
        covariance[np.ix_(actions, actions)] + noise * np.eye(40)
    )
    found = shrinkage(data).posterior(np.zeros(1), Prior(trust, 0.0, spread, 0.0))
    assert found.backup(np.zeros(1))[0] == pytest.approx(
        mean + gain @ (rewards - mean[actions]), abs=1e-4
    )


def test_the_fit_weighs_each_spread_by_its_marginal_likelihood():
    rng, prior = np.random.default_rng(0), Prior(0.5, 0.3, 0.2, 1.0)
    x, y, noise = rng.normal(size=12), rng.normal(size=12), rng.uniform(0.1, 1, 12)
    logs, trusts = [], []
    for spread in prior.spreads:
        covariance = np.diag(noise + spread) + 0.3**2 * np.outer(x, x)
        logs.append(stats.multivariate_normal(0.5 * x, covariance).logpdf(y))
        trusts.append(0.5 + 0.3**2 * x @ np.linalg.solve(covariance, y - 0.5 * x))
    chances = softmax(logs + stats.norm(np.log(0.2), 1).logpdf(np.log(prior.spreads)))
    precisions = 1 / (noise + prior.spreads[:, None])
    expected = chances @ trusts, np.exp(chances @ np.log(prior.spreads))
    assert prior.updated(precisions, x, y, np.log(precisions).sum(axis=1)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("has_features", [False, True])
@pytest.mark.parametrize(("trust", "spread"), [(0.0, 0.1), (0.3, 0.02), (0.15, 0.2)])
def test_the_trust_and_the_spread_that_made_the_log_are_found(trust, spread, has_features):
    rng = np.random.default_rng(1)
    logits = 0.7 * rng.normal(size=(100, 4))
    means = trust * logits + spread**0.5 * rng.normal(size=logits.shape) + rng.normal(size=(100, 1))
    data = bandit(means, softmax(logits, axis=1), 40_000)
    data = replace(data, features=np.eye(400).reshape(100, 4, -1)) if has_features else data
    found = shrinkage(data).posterior(np.zeros(100), Prior(0.5, 1.0, 0.05, 1.5))
    assert found.trust == pytest.approx(trust, abs=0.08)
    assert spread / 2 < found.spread < 2 * spread


@pytest.mark.parametrize("has_features", [False, True])
@pytest.mark.parametrize("chances", [(0.25,) * 4, (0.55, 0.15, 0.15, 0.15), (0, 0, 0, 1.0)])
def test_narrowness_is_the_behaviours_own_though_states_have_few_rows(chances, has_features):
    logs = [bandit(np.zeros((30, 4)), np.tile(chances, (30, 1)), 240, seed) for seed in range(40)]
    features = np.eye(120).reshape(30, 4, -1) if has_features else None
    found = [shrinkage(replace(log, features=features)).narrowness for log in logs]
    assert np.mean(found) == pytest.approx((4 * np.square(chances).sum() - 1) / 3, abs=0.015)


def test_with_features_a_wide_prior_gives_least_squares_and_a_narrow_one_the_preferences():
    data = make_task("linear-mdp", d=6).dataset(size=3000, behavior="medium-broad")
    log, values = shrinkage(data), np.linspace(0, 5, 100)
    targets = data.rewards + 0.9 * values[data.next_observations]
    theta = np.linalg.lstsq(data.features[data.observations, data.actions], targets)[0]
    wide = log.posterior(values[::-1], Prior(1.0, 0.0, 1e6, 0.0)).backup(values)
    assert wide == pytest.approx(data.features @ theta, abs=2e-3)
    narrow = log.posterior(values, Prior(1.0, 0.0, 1e-9, 0.0)).backup(values)
    assert np.array_equal(narrow.argsort(axis=1), log.behavior.argsort(axis=1))
