"""The learnt model, and the agents that plan in it."""

import cProfile
import sys
from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy.stats import bernoulli, norm

from cases import stack_of
from pessibench.algorithms import make_agent
from pessibench.algorithms.neural import (
    Batch,
    ModelBasedAgent,
    Prediction,
    Rollouts,
    SoftActorCriticInModel,
    learnt_dynamics,
)
from pessibench.algorithms.neural.learners.in_model import InModelState
from pessibench.algorithms.neural.model import fitting
from pessibench.algorithms.neural.model.dynamics import model_loss
from pessibench.algorithms.neural.model.termination import termination_bounds
from pessibench.algorithms.neural.training.checkpoint import Stopped, stopping_when
from pessibench.algorithms.neural.training.replay import Replay, each_batch
from pessibench.envs import Dataset, make_task
from pessibench.envs.files import cache_folder
from pessibench.envs.storable import to_safetensors


@cache
def ramp():
    """Larger actions pay more, but the data has none over 0. A quarter of the steps terminate."""
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(2000, 1)), rng.uniform(-1, 0, (2000, 1))
    return Dataset.from_arrays(
        observations=states,
        actions=actions,
        rewards=actions[:, 0] + rng.normal(0, 0.02, 2000),
        next_observations=states / 2 + rng.normal(0, 0.1, (2000, 1)),
        terminals=rng.random(2000) < 0.25,
        action_space=Box(-1, 3, (1,)),
        reward_range=(-2, 3),
    )


def test_the_loss_is_the_negative_log_likelihood():
    mean, log_std = torch.tensor([[[[0.0, 1.0]]]]), torch.tensor([[[[0.5, -1.0]]]])
    prediction, targets = Prediction(mean, log_std, torch.zeros(1, 1, 1)), torch.tensor([2.0, 0.0])
    change, reward = -norm.logpdf([2, 0], [0, 1], np.exp([0.5, -1])) - np.log(2 * np.pi) / 2
    losses = [
        model_loss(prediction, targets, torch.full((1, 1, 1), end), torch.tensor(out_of_bounds), 0)
        for end, out_of_bounds in [(0.0, False), (1.0, False), (1.0, True)]
    ]
    toss = -bernoulli.logpmf(1, 0.5)
    expected = [change + reward + toss, reward + toss, reward]
    assert torch.cat(losses).ravel().tolist() == pytest.approx(expected)


def test_beta_weighs_each_targets_gradient_by_its_standard_deviation():
    mean = torch.zeros(1, 1, 1, 2, requires_grad=True)
    log_std = torch.tensor([[[[4.0, 0.5]]]]).log().requires_grad_()
    prediction, goes_on = Prediction(mean, log_std, torch.zeros(1, 1, 1)), torch.zeros(1, 1, 1)
    model_loss(prediction, torch.tensor([2.0, 1.0]), goes_on, goes_on.bool(), 0.5).backward()
    assert mean.grad.ravel().tolist() == pytest.approx([-2 / 4, -1 / 0.5])  # −error / σ
    assert log_std.grad.ravel().tolist() == pytest.approx([3, -1.5])  # σ − error² / σ


def test_a_position_follows_its_velocity_far_from_the_data():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(2000, 2)), rng.uniform(-1, 1, (2000, 1))
    data = Dataset.from_arrays(
        observations=states,
        actions=actions,
        rewards=actions[:, 0],
        next_observations=states + np.hstack([0.1 * states[:, 1:], actions]),
        terminals=np.zeros(2000, dtype=bool),
    )
    stack = stack_of(make_agent("mopo", model_hidden=(16,), model_steps=300), data)
    ensemble, _ = learnt_dynamics(stack)
    far = stack.scaling.states(torch.tensor([[[0.0, 20.0]]]))
    moved = ensemble.outcomes(ensemble(far, torch.zeros(1, 1, 1)), 0)[..., 0].ravel()
    assert (moved * states[:, 0].std()).tolist() == pytest.approx([2] * 5, rel=0.05)


def test_the_ensemble_learns_known_dynamics_and_disagrees_off_the_data():
    agent = make_agent("mopo", model_hidden=(16,), model_steps=1000, reward_scale=1.0)
    ensemble, held_out = learnt_dynamics(stack_of(agent, ramp()))
    states, rows = torch.ones(1, 4000, 1), torch.ones(1, 4000, 1)
    noise = torch.randn(1, 4000, 4, generator=torch.Generator().manual_seed(0))
    reached, rewards, ended = ensemble.sample(states, ensemble(states, -0.75 * rows), noise)
    measured = [reached.mean(), reached.std(), rewards.mean(), ended.float().mean()]
    assert measured == pytest.approx([0.5, 0.1, -0.5, 0.25], abs=0.04)
    assert held_out.mean.shape[1] == 5
    assert ensemble(states, rows).disagreement.min() > held_out.disagreement.max()


def test_the_termination_bounds_are_the_simulators_own_limits():
    measured = termination_bounds(make_task("cartpole").dataset(size=5000, behavior="random"))
    lean = np.radians(12)
    assert measured[:, 2] == pytest.approx([-lean, lean], abs=1e-3)
    assert np.isinf(measured[:, [0, 1, 3]]).all()  # though its speeds are also highest as it falls


@pytest.mark.parametrize("fraction", [0, 0.02, 0.5, 1])
def test_random_terminations_make_no_bound(fraction):
    for rng in map(np.random.default_rng, range(10)):
        states = rng.normal(size=(500, 8))
        data = Dataset.from_arrays(
            observations=states,
            actions=rng.uniform(-1, 1, (500, 1)),
            rewards=rng.random(500),
            next_observations=1.1 * states,
            terminals=rng.random(500) < fraction,
        )
        assert np.isinf(termination_bounds(data)).all()


def test_a_jump_to_a_terminal_state_makes_no_bound():
    data = ramp()
    columns = {name: getattr(data, name) for name in ("observations", "actions", "rewards")}
    absorbed = np.where(data.terminals[:, None], 99, data.next_observations)
    coded = Dataset.from_arrays(**columns, next_observations=absorbed, terminals=data.terminals)
    assert np.isinf(termination_bounds(coded)).all()


def test_a_rollout_ends_out_of_bounds_and_seldom_within_them():
    data = make_task("cartpole").dataset(size=2000, behavior="random")
    stack = stack_of(make_agent("mopo", model_hidden=(16,), model_steps=500), data)
    rollouts = Rollouts.of(learnt_dynamics(stack)[0], stack)
    replay = Replay(stack, 256, Rollouts.noise_width(stack))
    (batch,) = each_batch(replay.batches(*replay.draw(1)))
    rows, _ = rollouts.imagine(stack.stochastic_actor(), batch, stack.settings)
    mean, std = stack.scaling.moments
    lean = (mean + std * rows.next_observations)[..., 2].abs().rad2deg()
    assert rows.terminals[lean > 12].mean() == 1
    assert rows.terminals[lean < 11.8].mean() < 0.01


def test_a_minibatch_holds_every_depth_where_no_episode_terminates():
    data = make_task("pendulum").dataset(size=200, behavior="random")
    agent = make_agent("mopo", horizon=4, batch_size=16, real_share=0.5, model_steps=1)
    stack = stack_of(agent, data)
    rollouts, actor = Rollouts.of(learnt_dynamics(stack)[0], stack), stack.stochastic_actor()
    replay, depths = Replay(stack, 16, Rollouts.noise_width(stack)), torch.zeros(16)
    for step, batch in enumerate(each_batch(replay.batches(*replay.draw(12)))):
        imagined, _ = rollouts.imagine(actor, batch, stack.settings)
        continued = (imagined.observations != batch.observations).any(dim=-1)[0]
        depths, rollouts = (depths + 1) * continued, rollouts.after(imagined, stack.settings)
        assert depths.max() == min(step, 3)
        if step >= 3:  # the second half is what the critics train on
            assert sorted(depths[8:].tolist()) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(("threshold", "strays"), [(4.0, False), (1e6, True)])
def test_morel_keeps_to_the_data_only_while_it_halts(threshold, strays):
    sizes = {"hidden": (16,), "model_hidden": (16,), "batch_size": 64, "learning_rate": 0.01}
    policy = make_agent("morel", threshold=threshold, steps=500, **sizes).fit(ramp(), gamma=0.5)
    assert (policy.act([[0.0]])[0, 0] > 1) == strays


@pytest.mark.parametrize(("uncertainty", "ratio"), [("aleatoric", 10 / 5), (None, 3 / 1)])
def test_mopos_penalty_is_its_fraction_of_the_range_at_the_mean_uncertainty(uncertainty, ratio):
    def predicted(gap, *deviations):
        """Two models, whose means are `gap` apart."""
        log_std = torch.tensor(deviations).log()[None, :, None]
        means = torch.tensor([[1.0, 1], [1, 1 + gap]])[None, :, None]
        return Prediction(means, log_std, torch.zeros(1, 2, 1))

    agent = make_agent("mopo", penalty_scale=0.1, reward_scale=1.0, uncertainty=uncertainty)
    learner, settings = (
        agent.implementation_for("control").learner(ramp()),
        stack_of(agent, ramp()).settings,
    )
    lam = learner.calibrate(predicted(1, [3.0, 4], [1, 1]), settings)
    rows = Batch(*[torch.ones(1, 1)] * 8)
    state = InModelState(None, None, None, lam)
    rewards = learner.penalise(state, rows, predicted(3, [1.0, 1], [6, 8]), settings).rewards
    assert rewards.item() == pytest.approx(1 - 0.1 * (3 + 2) * ratio)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "strays"),
    [
        *[("mobile", {"penalty": x}, x == 0) for x in (0.0, 1000.0)],
        *[("combo", {"alpha": x, "samples": 2, "real_share": 0.05}, x == 0) for x in (0.0, 30.0)],
    ],
)
def test_the_penalties_keep_the_actor_from_where_the_model_guesses(name, settings, strays):
    sizes = {"hidden": (16,), "model_hidden": (16,), "batch_size": 64, "learning_rate": 0.01}
    policy = make_agent(name, steps=500, **sizes, **settings).fit(ramp(), gamma=0.5)
    assert (policy.act([[0.0]])[0, 0] > 1) == strays


class Optimist(ModelBasedAgent):
    def learner(self, data):
        return SoftActorCriticInModel()


def test_a_model_is_fitted_once_for_all_agents_and_again_if_it_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", str(tmp_path))
    fitted = []

    def watch(frame, event, _):  # a patched function would rightly switch the cache off
        if event == "call" and frame.f_code is fitting._fitted.__code__:
            fitted.append([run.seed for run in frame.f_locals["stack"].runs])

    def fit(agent, *seeds):
        sys.setprofile(watch)
        try:
            return [*map(to_safetensors, agent.fit_many([ramp()] * len(seeds), seeds=seeds))]
        finally:
            sys.setprofile(None)

    first = fit(make_agent("mopo", steps=6), 0, 0, 1)
    fit(make_agent("mobile", steps=6), 1, 2)
    fit(Optimist(steps=6, horizon=2), 0)
    assert fit(make_agent("mopo", steps=6), 1) == first[2:]
    assert fitted == [[0, 1], [2]]
    fit(make_agent("mopo", steps=6, model_hidden=(8,)), 0)
    for path in cache_folder("dynamics").glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-4] + b"nope")
    assert fit(make_agent("mopo", steps=6), 1) == first[2:]
    assert fitted[2:] == [[0], [1]]
    assert cache_folder("dynamics").stat().st_mode & 0o077 == 0


def test_an_interrupted_fit_of_the_models_resumes_to_the_same_policy(monkeypatch, tmp_path):
    agent = make_agent("mopo", steps=10, model_steps=150, hidden=(8,), model_hidden=(8,))
    data = make_task("pendulum").dataset(size=300)
    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", str(tmp_path / "whole"))
    whole = agent.fit(data)

    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", str(tmp_path / "resumed"))
    with stopping_when(lambda: True), pytest.raises(Stopped):
        agent.fit(data, checkpoints=tmp_path)
    with cProfile.Profile() as profile:
        assert to_safetensors(agent.fit(data, checkpoints=tmp_path)) == to_safetensors(whole)
    calls = {entry.code: entry.callcount for entry in profile.getstats()}
    assert calls[fitting._DynamicsLearner.step.__code__] == 100  # it had stopped after 50
