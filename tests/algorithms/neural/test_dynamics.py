"""The learnt model, and the two agents that plan in it."""

from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy.stats import bernoulli, norm

from cases import stack_of
from pessibench.algorithms import make_agent
from pessibench.algorithms.neural.dynamics import Prediction, fit_dynamics, model_loss
from pessibench.envs import Dataset


@cache
def ramp():
    """More action pays more, but none over 0 was logged. A quarter of the steps end an episode."""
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
    losses = [model_loss(prediction, targets, torch.full((1, 1, 1), end)) for end in (0.0, 1.0)]
    expected = np.array([change + reward, reward]) - bernoulli.logpmf(1, 0.5)
    assert torch.cat(losses).ravel().tolist() == pytest.approx(expected)


def test_the_ensemble_learns_known_dynamics_and_disagrees_off_the_log():
    agent = make_agent("mopo", model_hidden=(16,), model_steps=1000, reward_scale=1.0)
    ensemble, on_log = fit_dynamics(stack_of(agent, ramp()))
    states, rows = torch.ones(1, 4000, 1), torch.ones(1, 4000, 1)
    noise = torch.randn(1, 4000, 4, generator=torch.Generator().manual_seed(0))
    change, rewards, ended = ensemble.sample(ensemble(states, -0.75 * rows), noise)
    found = [change.mean(), change.std(), rewards.mean(), ended.float().mean()]
    assert found == pytest.approx([-0.5, 0.1, -0.5, 0.25], abs=0.04)
    assert on_log.mean.shape[1] == 5
    assert ensemble(states, rows).disagreement.min() > on_log.disagreement.max()


@pytest.mark.parametrize(("threshold", "strays"), [(4.0, False), (1e6, True)])
def test_morel_keeps_to_the_log_only_while_it_halts(threshold, strays):
    sizes = {"hidden": (16,), "model_hidden": (16,), "batch_size": 64, "learning_rate": 0.01}
    policy = make_agent("morel", threshold=threshold, steps=500, **sizes).fit(ramp(), gamma=0.5)
    assert (policy.act([[0.0]])[0, 0] > 1.5) == strays


def test_mopos_penalty_is_its_share_of_the_reward_range_at_the_usual_deviation():
    def predicted(*deviations):
        log_std = torch.tensor(deviations).log()[None, :, None]
        return Prediction(torch.zeros_like(log_std), log_std, torch.zeros(1, 2, 1))

    agent = make_agent("mopo", penalty_scale=0.1, reward_scale=1.0)
    learner, settings = agent.learner(ramp()), stack_of(agent, ramp()).settings
    lam = learner.calibrate(predicted([3.0, 4], [1, 1]), settings)
    rewards, _ = learner.penalise(
        predicted([1.0, 1], [6, 8]), torch.ones(1, 1), None, lam, settings
    )
    assert rewards.item() == pytest.approx(1 - 0.1 * 5 * 10 / 5)
