"""Policies take the user's observations, and give actions in the user's space."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

from pessibench.algorithms import DiscretePolicy, load_policy, make_agent
from pessibench.algorithms.distillation import distil
from pessibench.algorithms.neural.modules.scaling import Scaling
from pessibench.algorithms.stored_policy import StoredPolicy
from pessibench.envs import Dataset, InputError, make_task
from pessibench.envs.policy import Mixture, members_of

X = np.random.default_rng(7).uniform(-1, 1, (400, 2))
CHOICES = np.random.default_rng(8).integers(2, size=400)
BEST = 1 * (X[:, 1] > 0)
AGENTS = {"fqi": {}, "mbs": {}, "bcp": {"mixture": True}, "cql": {"steps": 100}}


def bandit(observations, actions=CHOICES, **declared):
    rewards, ended = 1.0 * (CHOICES == BEST), np.ones(400)
    return Dataset.from_arrays(
        observations=observations, actions=actions, rewards=rewards, terminals=ended, **declared
    )


def trained(name, data):
    return members_of(make_agent(name, **AGENTS.get(name, {})).fit(data, gamma=0.5))[-1]


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e39, None])
def test_an_observation_that_is_not_finite_is_an_error(bad):
    cloning = make_agent("bc", steps=2)
    for policy in (trained("fqi", bandit(X)), cloning.fit(bandit(X)), cloning.fit(bandit(X, X))):
        for each in (policy, StoredPolicy(policy, "", None)):
            with pytest.raises(InputError, match=r"row 1, column 0: .* is not a finite"):
                each.act([[0, 0], [bad, 0]])
    with pytest.raises(InputError, match="not a finite"):
        trained("fqi", make_task("chain").dataset(size=20)).act([bad])


@pytest.mark.parametrize("name", AGENTS)
def test_a_constant_column_changes_no_action(name, tmp_path):
    trained(name, bandit(np.c_[np.full(400, 3.0), X])).save(tmp_path / "p")
    policy = load_policy(tmp_path / "p")
    assert isinstance(policy, DiscretePolicy)
    in_dataset, deployed = (
        policy.probs(np.c_[first, X]) for first in (np.full(400, 3.0), 40 * X[:, 0])
    )
    assert np.array_equal(in_dataset, deployed)
    assert (in_dataset.argmax(axis=1) == BEST).mean() > 0.8


def test_nor_does_it_in_a_distilled_copy(monkeypatch):
    monkeypatch.setattr("pessibench.algorithms.distillation._STEPS", 3)
    data = bandit(np.c_[X, np.zeros(400)])
    copy = distil(trained("fqi", data), data, 0)
    assert np.array_equal(*(copy.probs(np.c_[X, np.full(400, last)]) for last in (0, 1)))


@pytest.mark.parametrize("name", AGENTS)
def test_a_column_with_a_large_offset_keeps_its_signal(name, tmp_path):
    observations = X + np.array([0, -3e10])
    data = bandit(observations)
    assert np.array_equal(data.observations, observations)
    assert data.centred.observations.dtype == bandit(X).observations.dtype == np.float32
    trained(name, data).save(tmp_path / "p")
    assert (load_policy(tmp_path / "p").act(observations) == BEST).mean() > 0.8


def test_snapshots_take_the_users_observations_too():
    observations, reports = (1e15 + 1000 * X).astype(np.int64), []
    make_agent("bc", steps=60).fit(bandit(observations, BEST), callback=reports.append)
    assert (reports[-1].policy.act(observations) == BEST).mean() > 0.9


def test_other_keys_are_an_error(tmp_path):
    observations = {"arm": {"angle": X[:, 0]}, "goal": X[:, 1]}
    policy = trained("fqi", bandit(observations))
    StoredPolicy(policy, "", None, keys=("arm/angle", "goal")).save(tmp_path / "p")
    for each in (policy, load_policy(tmp_path / "p")):
        assert np.array_equal(each.act(dict(reversed(observations.items()))), each.act(X))
        for other in ({"arm": {"speed": X[:, 0]}, "goal": X[:, 1]}, [{"goal": 0, "hand": 1}]):
            with pytest.raises(InputError, match="was trained on arm/angle, goal"):
                each.act(other)
    with pytest.raises(InputError, match="but their space has a, b"):
        bandit(observations, observation_space=Dict(a=Box(-1, 1), b=Box(-1, 1)))


@pytest.mark.parametrize("bound", [60, 1e20, np.finfo(np.float64).max])
def test_vast_action_bounds_count_as_infinite(bound):
    def scaled(end):
        data = bandit(X, 2 * X, action_space=Box(-end, end, (2,), np.float64))
        return Scaling.of([data], torch.device("cpu")).actions(torch.tensor(data.actions))

    assert torch.equal(scaled(bound), scaled(np.inf))
    assert scaled(8).abs().max() == pytest.approx(0.25, abs=0.01)


def test_the_usual_unit_bounds_are_kept_around_small_actions():
    data = bandit(X, X / 50, action_space=Box(-1, 1, (2,)))
    assert Scaling.of([data], torch.device("cpu")).bounds[1].tolist() == [[[1, 1]]]


def test_actions_stay_within_double_precision_bounds():
    ends = np.sort(np.random.default_rng(0).normal(size=(2, 50)), axis=0)
    space = Box(*ends, dtype=np.float64)
    scaling = Scaling.of([bandit(X, ends[CHOICES], action_space=space)], torch.device("cpu"))
    extremes = scaling.restored(torch.tensor([[[-1.0], [1.0]]]))[0].numpy()
    assert all(map(space.contains, extremes))
    np.testing.assert_allclose(extremes, ends, atol=1e-6)


@pytest.mark.parametrize("name", ["p.ONNX", "p.pt", "p.pkl"])
def test_another_formats_suffix_is_refused(name, tmp_path):
    policy = trained("fqi", bandit(X))
    for each in (policy, Mixture([policy]), StoredPolicy(policy, "", None)):
        with pytest.raises(InputError, match=f"can't be exported as {name[1:]}"):
            each.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
