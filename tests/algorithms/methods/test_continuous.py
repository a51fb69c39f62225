"""Agents with continuous actions, and adversarial ones with discrete actions, on simple tasks."""

from functools import cache

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from cases import needs_gpu, stitching, trap
from pessibench.algorithms import make_agent
from pessibench.algorithms.neural import trainer
from pessibench.algorithms.neural.execution import executors
from pessibench.algorithms.neural.training import checkpoint
from pessibench.envs import Dataset, InputError, make_task

AGENTS = {
    "bc": ("bc", {}),
    "cql": ("cql", {"samples": 3}),
    "cql-lagrange": ("cql", {"samples": 3, "target_gap": 1.0}),
    "bcq": ("bcq", {"samples": 3}),
    "iql": ("iql", {}),
    "td3bc": ("td3bc", {}),
    "atac": ("atac", {}),
    "bcp-surrogate": ("bcp-neural", {"error": "surrogate"}),
    "bcp-minimax": ("bcp-neural", {"error": "minimax"}),
    "rebrac": ("rebrac", {}),
    "edac": ("sac-n", {"critics": 3, "diversity": 0.001}),
    "msg": ("msg", {"critics": 3}),
    "pbrl": ("pbrl", {"critics": 3, "samples": 2}),
    "a-crab": ("a-crab", {}),
    "optidice": ("optidice", {}),
    "sac-rnd": ("sac-rnd", {"rnd_hidden": (16, 16)}),
    "svr": ("svr", {"critics": 2}),
}
#: Every agent, of which only three of different designs are in the quick tests.
MOSTLY_SLOW = [
    pytest.param(label, marks=() if label in ("cql", "bcq", "td3bc") else pytest.mark.slow)
    for label in AGENTS
]
GAMES = ["atac", "bcp-surrogate", "bcp-minimax"]
#: Little enough pessimism to leave the behaviour where the data shows a better action.
MILD = {
    "bc": {},
    "cql": {"alpha": 0.01},
    "bcq": {"perturbation": 0.2},
    "iql": {"beta": 30.0},
    "td3bc": {},
    "rebrac": {},
    "sac-n": {},
    "msg": {"alpha": 0.0},
    "pbrl": {},
    "optidice": {"alpha": 0.02},
    "sac-rnd": {"beta": 0.3},
    "svr": {"alpha_scale": 0.01},
    "a-crab": {"max_weight": 30.0, "actor_rate": 3e-4},
    "atac": {"beta": 100.0, "actor_rate": 3e-4},
    "bcp-neural": {"lam": 1e4, "actor_rate": 3e-4},
}


def small(label, **settings):
    name, defaults = AGENTS[label]
    return make_agent(name, **({"hidden": (32, 32), "batch_size": 64} | defaults | settings))


def bandit(actions, rewards, low, high):
    """One-step episodes, with an observation that says nothing and a column that never changes."""
    noise = np.random.default_rng(0).normal(1e4, 300, len(actions))
    return Dataset.from_arrays(
        observations=np.column_stack([noise, np.full(len(actions), 7.0)]),
        actions=np.float32(actions),
        rewards=rewards,
        terminals=np.ones(len(actions)),
        action_space=Box(low, high, (1,)),
    )


@cache
def drift(seed):
    rng = np.random.default_rng(seed)
    rows = 300 + 70 * seed
    actions = rng.uniform(-2, 2, (rows, 2))
    states = np.cumsum(actions, axis=0) @ [[1, 0, 0.5], [0, 1, 0.5]]
    return Dataset.from_arrays(
        observations=states,
        actions=actions,
        rewards=-np.abs(states[:, 0]),
        terminals=np.arange(rows) % 40 == 39,
        action_space=Box(-2, 2, (2,)),
    )


@pytest.mark.parametrize("label", MOSTLY_SLOW)
def test_policies_act_in_the_environments_units(label):
    """Actions run from 0 to 100. The dataset's lie around 60, and 70 is best."""
    actions = np.random.default_rng(1).normal(60, 14, 1000).clip(0, 100)
    data = bandit(actions, -np.abs(actions - 70), 0, 100)
    agent = small(label, steps=600, learning_rate=0.003, **MILD[AGENTS[label][0]])
    chosen = agent.fit(data).act(data.observations)
    assert chosen.shape == (1000, 1)
    assert chosen.mean() == pytest.approx(60 if label == "bc" else 70, abs=3)


@pytest.mark.parametrize("label", AGENTS)
def test_actions_on_the_bound_leave_every_loss_finite(label):
    actions = np.tile([-1.0, 1.0], 50)
    data, reports = bandit(actions, actions, -1, 1), []
    policy = small(label, steps=50).fit(data, callback=reports.append)
    assert np.isfinite([loss for report in reports for loss in report.metrics.values()]).all()
    for rng in (None, np.random.default_rng(0)):
        assert (np.abs(policy.act(data.observations, rng)) <= 1).all()


@pytest.mark.parametrize(
    ("label", "settings"), [("cql", {"warm_start": 1.0}), ("optidice", {"alpha": 1e4})]
)
def test_a_soft_actor_clones_the_mean_of_actions_that_are_often_clipped(label, settings):
    """A quarter of them are on the bound. The likeliest tanh-Gaussian has a mean action of 0.9."""
    actions = np.random.default_rng(3).normal(0.75, 0.4, 2000).clip(-1, 1)
    data = bandit(actions, actions, -1, 1)
    policy = small(label, steps=600, learning_rate=0.003, **settings).fit(data)
    assert policy.act(data.observations).mean() == pytest.approx(actions.mean(), abs=0.03)


@pytest.mark.filterwarnings("ignore:.*target_rate=1.0 has no effect")
@pytest.mark.parametrize("label", [label for label in AGENTS if label not in ("bc", "optidice")])
def test_a_timeout_is_not_a_terminal(label):
    actions = np.random.default_rng(2).uniform(-1, 1, (400, 1))
    data = Dataset.from_arrays(
        observations=np.zeros((400, 1)),
        actions=actions,
        rewards=np.ones(400),
        terminals=np.zeros(400),
        timeouts=np.arange(400) % 5 == 4,
        action_space=Box(-1, 1, (1,)),
    )
    # From plain outputs near 0, so that the value has to be learnt.
    settings = {"steps": 250, "reward_scale": 1.0, "target_rate": 1.0, "learning_rate": 0.02}
    # BCP lowers the start's value on purpose, and a penalty that of the actions. Here that is all.
    unbiased = {"bcp-neural": {"lam": 1e4}, "msg": {"alpha": 0.0}}
    unbiased |= {"pbrl": {"beta": 0.0}, "sac-rnd": {"beta": 0.0}}
    agent = small(label, **settings, **unbiased.get(AGENTS[label][0], {}))
    values = agent.fit(data, gamma=0.9).action_values(data.observations, data.actions)
    # Read as terminals, the timeouts would give 3.6. PBRL keeps its fixed penalty at s′.
    assert (4.5 if label == "pbrl" else 9) < values.mean() < 11


def test_atac_without_its_bellman_term_imitates():
    actions = np.random.default_rng(3).normal(-0.4, 0.1, 500)
    data = bandit(actions, actions, -1, 1)
    settings = {"beta": 0.0, "warm_start": 0.0, "actor_rate": 2e-4}
    imitator = small("atac", steps=500, learning_rate=0.002, **settings).fit(data)
    assert imitator.act(data.observations).mean() == pytest.approx(-0.4, abs=0.1)
    flipped = small("atac", steps=30, reward_scale=1.0, **settings)
    same = [flipped.fit(bandit(actions, sign * actions, -1, 1)) for sign in (1, -1)]
    assert np.array_equal(*(policy.act(data.observations) for policy in same))


@pytest.mark.slow
@pytest.mark.parametrize("label", GAMES)
def test_the_games_avoid_the_trap_and_stitch(label):
    name, settings = AGENTS[label]
    wary = {"lam_scale": 30.0} if name == "bcp-neural" else {}
    agent = make_agent(name, steps=400, learning_rate=0.025, **settings, **wary)
    assert agent.fit(trap()).act([0]) == [0]
    assert agent.fit(stitching()).act([0, 1]).tolist() == [1, 1]


@pytest.mark.parametrize("label", MOSTLY_SLOW)
def test_a_stacked_member_equals_the_same_member_alone_bit_for_bit(label):
    agent, datasets = small(label, steps=60), [drift(seed) for seed in range(3)]
    stack = agent.fit_many(datasets, gamma=0.9, seeds=[5, 6, 7])
    alone, other_seed = (agent.fit(datasets[1], gamma=0.9, seed=seed) for seed in (6, 8))
    states = datasets[1].observations
    assert np.array_equal(stack[1].act(states), alone.act(states))
    assert not np.array_equal(other_seed.act(states), alone.act(states))


def test_tabular_states_take_continuous_actions():
    states = np.arange(200) % 2
    data = Dataset.from_arrays(
        observations=states,
        actions=states - 0.5,
        rewards=np.zeros(200),
        terminals=np.ones(200),
        observation_space=Discrete(2),
        action_space=Box(-1, 1, (1,)),
    )
    chosen = small("bc", steps=500).fit(data).act([0, 1])
    assert chosen.ravel() == pytest.approx([-0.5, 0.5], abs=0.01)


class Stopped(Exception):
    pass


def stop_at(step, seen):
    def watch(progress):
        seen.append(progress.step)
        if progress.step == step:
            raise Stopped

    return watch


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("label", MOSTLY_SLOW)
def test_a_stack_resumes_bit_for_bit(label, device, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    agent, datasets, resumed_steps = small(label, steps=100), [drift(0), drift(1)], []

    def fit(**options):
        policies = agent.fit_many(datasets, seeds=[0, 1], device=device, **options)
        return policies[1].act(datasets[1].observations)

    with pytest.raises(Stopped):
        fit(checkpoints=tmp_path, callback=stop_at(70, []))
    assert np.array_equal(fit(checkpoints=tmp_path, callback=stop_at(0, resumed_steps)), fit())
    assert resumed_steps[0] == 60


def test_a_damaged_checkpoint_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    agent = small("bc", steps=50)
    agent.fit(drift(0), checkpoints=tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:100], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="safetensors is damaged"):
            agent.fit(drift(0), checkpoints=tmp_path)
    assert path.exists()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("label", MOSTLY_SLOW)
def test_a_captured_step_does_what_a_plain_one_does(label, device, monkeypatch):
    def trained(executor):
        monkeypatch.setattr(trainer, "executor_for", lambda learner, *_: executor(learner))
        policies = small(label, steps=60).fit_many([drift(0)] * 2, seeds=[0, 1], device=device)
        return policies[1].act(drift(0).observations)

    def captured(learner):
        return executors._Replayed(learner, executors._capture)

    if device == "cpu":  # which has no graphs, but can test the buffers around them
        monkeypatch.setattr(executors, "cuda_graph", lambda update, warm_up: warm_up() and update)
    assert trained(captured) == pytest.approx(trained(executors._Eager), abs=1e-4)


@needs_gpu
@pytest.mark.parametrize("label", GAMES)
def test_the_games_learn_cartpole_on_a_gpu(label):
    task, (name, settings) = make_task("cartpole", episodes=5), AGENTS[label]
    policy = make_agent(name, **settings).fit(task.dataset(behavior="expert-broad"), device="cuda")
    assert task.evaluate(policy).episode_return > task.behavior_return("expert-broad")


@pytest.mark.slow
def test_iqls_cosine_slows_the_actor_alone():
    def trained(**settings):
        reports, data = [], drift(0)
        small("iql", steps=1000, anneal=False, **settings).fit(data, callback=reports.append)
        earlier, last = (report.policy for report in reports[-2:])
        moved = np.abs(last.act(data.observations) - earlier.act(data.observations)).mean()
        return moved, last.action_values(data.observations, data.actions)

    (steady, values), (slowed, same_values) = trained(), trained(cosine_actor=True)
    assert 0 < slowed < 0.2 * steady
    assert np.array_equal(values, same_values)


def test_iql_with_even_weights_and_squared_errors_is_cloning():
    data = drift(0)
    iql = small("iql", steps=100, beta=0.0, cloning="squared").fit(data).act(data.observations)
    assert iql == pytest.approx(small("bc", steps=100).fit(data).act(data.observations), abs=1e-3)


def test_gaussian_behaviour_cloning_matches_the_datas_mean_and_standard_deviation():
    states, rng = np.arange(4000) % 2, np.random.default_rng(0)
    raw = rng.normal(np.where(states, 0.5, -0.2), np.where(states, 0.05, 0.4))
    data = Dataset.from_arrays(
        observations=np.float32(states[:, None]),
        actions=np.tanh(raw)[:, None],
        rewards=np.zeros(4000),
        terminals=np.ones(4000),
        action_space=Box(-1, 1, (1,)),
    )
    policy = small("atac", steps=600, warm_start=1.0, learning_rate=0.003).fit(data)
    drawn = policy.act(data.observations, rng)
    for rows in (states == 0, states == 1):
        assert drawn[rows].mean() == pytest.approx(data.actions[rows].mean(), abs=0.04)
        before_tanh = np.arctanh(drawn[rows])
        assert before_tanh.std() == pytest.approx(data.actions[rows].std(), rel=0.15)
