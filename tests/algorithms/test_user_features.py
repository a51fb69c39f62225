"""Agents on a user's features of continuous observations."""

import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer

from pessibench.algorithms import load_policy, make_agent
from pessibench.algorithms.run import Run
from pessibench.algorithms.solvers.linear import mapped_ridge
from pessibench.algorithms.solvers.linear.dense_ridge import FourierStatistics
from pessibench.algorithms.solvers.linear.features import Fourier, Mapped
from pessibench.algorithms.solvers.linear.function_class import ridge_statistics_of
from pessibench.envs import Dataset, InputError, Storable
from pessibench.envs.data import feature_map
from pessibench.envs.data.masks import ActionMask

LINEAR = ("fqi", "pevi", "mbs", "bcp", "bcp-constrained", "pacle", "auto")
GRADIENT = ("bc", "cql", "bcq", "iql", "optidice")
QUERIES = np.array([[-0.8, 0.3], [0.7, -0.2]])


def signs(size=300, shift=0.0, **changes):
    """Action 1 pays the first column, and action 0 its negative. Half of the logged actions err."""
    rng = np.random.default_rng(0)
    states = rng.integers(-64, 65, (size, 2)) / 64
    actions = np.where(rng.random(size) < 0.5, states[:, 0] > 0, rng.integers(2, size=size))
    rewards = (2 * actions - 1) * states[:, 0] + rng.normal(0, 0.1, size)
    step = np.arange(size)
    arrays = {"terminals": step % 10 == 4, "timeouts": step % 10 == 9, "rewards": rewards}
    return Dataset.from_arrays(observations=states + shift, actions=actions, **arrays | changes)


def phi(observations, actions):
    push = 2.0 * actions[:, None] - 1
    return np.hstack([push**2, push, observations, push * observations])


def with_constant(observations):
    return np.column_stack([np.ones(len(observations)), observations])


def fit(name, data, **settings):
    settings |= {"hidden": (), "steps": 60} if name in GRADIENT else {}
    return make_agent(name, **settings).fit(data, gamma=0.5)


@pytest.fixture
def small_batches(monkeypatch):
    """Several batches, of which only the first fits in memory."""
    monkeypatch.setattr(feature_map, "_MAX_BATCH_SIZE", 64)
    monkeypatch.setattr(mapped_ridge, "MAX_STORED_BYTES", 4000)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("form", ["function", "transformer"])
def test_the_statistics_equal_those_of_the_same_features_held_in_memory(form):
    data = signs()
    fourier = Fourier.draw(data, 5, 1.0, 0)
    features = FunctionTransformer(fourier.of_states)
    if form == "function":

        def features(s, a):
            return np.hstack([fourier.of_states(s) * (a[:, None] == k) for k in range(2)])

    unscaled = replace(data.with_features(features).feature_map, magnitudes=None)
    theta, results = np.random.default_rng(1).normal(size=10), []
    for stats in (
        FourierStatistics(data, 0.9, 0.1, fourier),
        mapped_ridge.MappedStatistics(data, 0.9, 0.1, Mapped(unscaled)),
    ):
        values, probs = np.sin(stats.support[:, 0]), 0.25 + 0.2 * np.cos(stats.support)
        by_next_state = stats.sum_by_next_state(theta)
        results.append(
            [
                *(stats.gram, stats.fit(values, 0.3), stats.residual_std(values)),
                *(stats.action_predictability, *stats.expected_features(probs)),
                stats.second_moment(stats.start[:, None] * probs),
                *(by_next_state @ stats.q(theta), stats.elliptical_bonus()(QUERIES)),
            ]
        )
    assert stats.action_predictability > 0.05
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [*LINEAR, *GRADIENT])
def test_every_linear_agent_learns_in_the_features_and_in_nothing_else(name):
    data = signs(features=lambda s, a: phi(s[:, :1], a))
    policy = fit(name, data)
    assert policy.act(QUERIES).tolist() == [0, 1]
    agent = make_agent(name, **{"hidden": ()} if name in GRADIENT else {})
    assert agent.function_class(data) == "linear"
    assert np.array_equal(policy.probs(QUERIES), policy.probs(QUERIES * [1, -1]))


@pytest.mark.parametrize("name", ["pevi", "cql"])
def test_a_transformer_equals_a_function_with_a_copy_for_each_action(name):
    def copies(s, a):
        return np.hstack([with_constant(s) * (a[:, None] == k) for k in range(2)])

    forms = FunctionTransformer(with_constant), copies
    q, expected = (fit(name, signs(features=form)).q_values(QUERIES) for form in forms)
    np.testing.assert_allclose(q, expected, atol=0.1 if name in GRADIENT else 1e-9)


@pytest.mark.parametrize("name", ["pevi", "bcp"])
def test_units_change_no_value_even_of_a_feature_that_the_dataset_lacks(name):
    def in_units(units):
        return lambda s, a: np.column_stack([phi(s, a), a * (s[:, 0] > 2)]) * units

    queries, units = [*QUERIES, [3, 0]], 10.0 ** np.arange(-9, 12, 3)
    q, expected = (fit(name, signs(features=in_units(u))).q_values(queries) for u in (units, 1))
    np.testing.assert_allclose(q, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["pevi", "cql"])
def test_features_get_the_users_observations_when_agents_get_centred_ones(name):
    shifted = signs(shift=1e9, features=lambda s, a: phi(s - 1e9, a))
    assert shifted.centred is not shifted
    q, expected = fit(name, shifted).q_values(QUERIES + 1e9), fit(name, signs(features=phi))
    np.testing.assert_allclose(q, expected.q_values(QUERIES), atol=1e-3)


def test_only_a_network_is_guarded_from_a_column_that_was_constant():
    data = signs()
    names = "observations", "next_observations", "initial_observations"
    data = replace(data, **{name: getattr(data, name) * np.float32([1, 0]) for name in names})
    data = data.with_features(lambda s, a: phi(s[:, :1] - s[:, 1:], a))
    assert fit("pevi", data).act([[0.5, 0], [0.5, 1]]).tolist() == [1, 0]
    network = make_agent("bc", steps=2).fit(data)
    assert np.array_equal(network.probs([[0.5, 0]]), network.probs([[0.5, 1]]))


def test_features_are_never_asked_about_a_terminal_next_state():
    data = signs(shift=2.0)
    data = replace(data, next_observations=data.next_observations * ~data.terminals[:, None])
    data = data.with_features(lambda s, a: phi(np.log(s / 2), a))
    assert fit("pevi", data, bonus="variance").act(QUERIES + 2).tolist() == [0, 1]


@pytest.mark.parametrize("name", ["pevi", "bcp", "cql"])
def test_an_action_mask_is_obeyed(name):
    data = signs()
    names = "observations", "next_observations", "initial_observations"
    flagged = {n: np.pad(getattr(data, n), ((0, 0), (0, 2)), constant_values=1) for n in names}
    space = Dataset.from_arrays(
        observations=np.zeros((1, 4)), actions=[0], rewards=[0], terminals=[1]
    ).observation_space
    data = replace(data, **flagged, observation_space=space, action_mask=ActionMask(2))
    policy = fit(name, data.with_features(lambda s, a: phi(s[:, :2], a)))
    assert policy.act([[0.8, 0, 1, 1], [0.8, 0, 1, 0]]).tolist() == [1, 0]


def test_features_that_differ_only_outside_the_dataset_share_no_policy():
    clipped, plain = signs(features=lambda s, a: phi(s.clip(-1, 1), a)), signs(features=phi)
    assert clipped.content_hash == plain.content_hash
    far = [fit("fqi", data).scores(np.array([[5.0, 0]])) for data in (clipped, plain)]
    assert far[1][0, 1] > far[0][0, 1] + 2


@dataclass
class Stretched(Storable):
    weights: np.ndarray

    def __call__(self, observations, actions):
        return phi(np.tanh(observations * self.weights), actions)


@pytest.mark.parametrize("name", ["pevi", "bcp", "cql"])
def test_a_policy_is_saved_only_if_its_features_are_data(name, tmp_path):
    path, policy = tmp_path / "p.safetensors", fit(name, signs(features=Stretched(np.ones(2))))
    policy.save(path)
    assert np.array_equal(load_policy(path).q_values(QUERIES), policy.q_values(QUERIES))
    with pytest.raises(InputError, match=r"its function is code.*Storable"):
        fit(name, signs(features=phi)).save(path)


def test_a_linear_networks_learning_curve_takes_observations():
    actions = []
    make_agent("bc", hidden=(), steps=60).fit(
        signs(features=phi), callback=lambda progress: actions.append(progress.policy.act(QUERIES))
    )
    assert actions[-1].tolist() == [0, 1]


def test_the_features_are_not_all_held_in_memory(monkeypatch):
    monkeypatch.setattr(mapped_ridge, "MAX_STORED_BYTES", 0)
    monkeypatch.setattr(feature_map, "_MAX_BATCH_SIZE", 256)
    data = signs(10_000, features=lambda s, a: np.tile(phi(s, a), 16))
    tracemalloc.start()
    ridge_statistics_of(Run(data=data, gamma=0.5, seed=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * len(data) * data.feature_map.size * 8
