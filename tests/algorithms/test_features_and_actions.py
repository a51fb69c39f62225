"""Policies ignore the units of features, keep to allowed and observed actions, and refuse NaN."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from pessibench.algorithms import load_policy, make_agent
from pessibench.algorithms.guards.support import ConstantPolicy, Support, SupportedPolicy
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.solvers.linear.features import scaled_features
from pessibench.envs import Dataset, InputError, make_task
from pessibench.envs.data.masks import ActionMask
from pessibench.envs.policy import scored_probs

WITH_FEATURES = ["auto", "bc", "bcp", "bcp-constrained", "bcq", "cql", "fqi", "mbs", "pevi"]
QUICK = {"cppo": {"steps": 3}, "bcp-finite": {"resamples": 2}}
pytestmark = pytest.mark.usefixtures("brief_delegates")


def featured(kind):
    data = make_task("linear-mdp", states=12, actions=3, d=6).dataset(size=150, behavior="soft-30")
    if kind == "weights":
        return data
    return replace(data, features=np.random.default_rng(0).normal(size=(12, 3, 6)))


def quick(name, kind):
    agent = make_agent(name)
    if agent.implementation_for(kind).uses_device:
        return make_agent(name, steps=5)
    if kind == "vectors" and "fourier_features" in AGENTS[name].model_fields:
        return make_agent(name, fourier_features=8)
    return make_agent(name, **QUICK.get(name, {}))


@pytest.mark.parametrize("kind", ["weights", "signed"])
@pytest.mark.parametrize("name", [*WITH_FEATURES, "iql"])
def test_features_in_other_units_give_the_same_policy(name, kind):
    data, agent = featured(kind), quick(name, "finite")
    first, *others = (
        agent.fit(replace(data, features=data.features * units), gamma=0.9).probs(range(12))
        for units in (1, 1e-7, 1e6, 10.0 ** np.array([-6, -3, 0, 1, 4, 8]))
    )
    assert np.array(others) == pytest.approx(np.array([first] * 3), abs=2e-3)


def test_features_that_are_weights_get_their_own_units_back():
    data = featured("weights")
    other = replace(data, features=data.features * np.arange(1, 7))
    assert scaled_features(other) == pytest.approx(data.features)


@pytest.mark.parametrize("name", WITH_FEATURES)
def test_features_that_are_all_zero_are_refused_by_name(name):
    data = featured("weights")
    with pytest.raises(InputError, match="features is 0 everywhere"):
        make_agent(name).fit(replace(data, features=0 * data.features))


def test_one_feature_that_is_all_zero_changes_nothing():
    data = featured("weights")
    padded = replace(data, features=np.dstack([data.features, np.zeros((12, 3))]))
    one, other = (make_agent("pevi").fit(each).q_values(range(12)) for each in (data, padded))
    assert other == pytest.approx(one)


def masked_dataset(kind):
    """Action 2 pays most, and odd states forbid it. States 4 and 5 are never visited."""
    rng, allowed = np.random.default_rng(0), np.ones((6, 3), dtype=bool)
    allowed[1::2, 2] = False
    states = rng.integers(4, size=201)
    actions = rng.integers(allowed[states[:-1]].sum(axis=1))
    observations, spaces = np.arange(6), {"observation_space": Discrete(6)}
    if kind == "vectors":
        observations, spaces = np.column_stack([observations, allowed]).astype("f4"), {}
    if kind == "features":
        spaces["features"] = np.tile(np.eye(3), (6, 1, 1))
    data = Dataset.from_arrays(
        observations=observations[states[:-1]],
        actions=actions,
        rewards=(actions == 2) - 1.0,
        next_observations=observations[states[1:]],
        terminals=np.zeros(200, dtype=bool),
        action_space=Discrete(3),
        **spaces,
    )
    mask = ActionMask(3, None if kind == "vectors" else allowed)
    return replace(data, action_mask=mask), observations, allowed


@pytest.mark.parametrize("kind", ["table", "features", "vectors"])
@pytest.mark.parametrize("name", sorted(AGENTS))
def test_no_policy_takes_a_forbidden_action_or_a_nan(name, kind, tmp_path):
    data, observations, allowed = masked_dataset(kind)
    if make_agent(name).refusal(data):
        pytest.skip("it doesn't take these spaces")
    agent = quick(name, "vectors" if kind == "vectors" else "finite")
    agent.fit(data, gamma=0.9).save(tmp_path / "policy")
    policy = load_policy(tmp_path / "policy")
    assert policy.probs(observations)[~allowed].max() < 1e-9
    assert scored_probs(policy, observations, 3)[~allowed].max() < 1e-9
    with pytest.raises(InputError):
        policy.act(observations * np.nan)


def test_the_guards_policies_refuse_a_nan():
    data, observations, _ = masked_dataset("vectors")
    for policy in ConstantPolicy(np.eye(3)[0]), SupportedPolicy(None, Support.of(data), True):
        assert len(policy.act(observations)) == 6
        with pytest.raises(InputError, match="row 0, column 0"):
            policy.act(observations * np.nan)


def without(action):
    rng = np.random.default_rng(1)
    return Dataset.from_arrays(
        observations=rng.normal(size=(200, 3)),
        actions=rng.choice(np.delete(np.arange(3), action), 200),
        rewards=-rng.random(200),
        terminals=np.ones(200, dtype=bool),
        action_space=Discrete(3),
    )


@pytest.mark.parametrize("name", ["mopo", "morel", "mobile", "combo", "sac-n"])
def test_an_ensemble_of_models_or_critics_never_takes_an_action_that_its_data_lacks(name, tmp_path):
    datasets = [without(0), without(2), without([])]
    policies = make_agent(name, steps=10).fit_many(datasets, seeds=[0, 1, 2])
    policies[0].save(tmp_path / "policy")
    policies[0] = load_policy(tmp_path / "policy")
    taken = [policy.probs(datasets[0].observations).max(axis=0) > 0 for policy in policies]
    assert np.array(taken).tolist() == [[0, 1, 1], [1, 1, 0], [1, 1, 1]]
