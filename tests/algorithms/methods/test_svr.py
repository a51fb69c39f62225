"""SVR's weights and penalty against densities and an integral, and its policy on a bandit."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy.integrate import quad
from scipy.stats import norm

from pessibench.algorithms import make_agent
from pessibench.algorithms.methods.value_penalty.svr import importance_weights, support_penalty
from pessibench.envs import Dataset

t = torch.tensor


def test_the_weights_are_a_ratio_of_gaussian_densities_with_a_floor():
    a, a_pi, a_beta = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 1, 50, 2))
    # Averaging the exponent over two coordinates takes the square root of the ratio.
    ratios = (norm.pdf(a, a_pi, 0.2) / norm.pdf(a, a_beta, 0.2)).prod(axis=-1) ** 0.5
    assert ratios.min() < 0.1 < 1 < ratios.max()
    w = importance_weights(t(a), t(a_pi), t(a_beta), t([0.2], dtype=torch.float64))
    assert w.numpy() == pytest.approx(ratios.clip(min=0.1))


def test_with_exact_weights_the_penalty_is_an_integral_outside_the_support():
    """β is uniform on (−0.5, 0), u is N(0.1, 0.2²), Q(a) = sin 3a, and V_min = −2."""
    quantiles, u = (np.arange(20_000) + 0.5) / 20_000, norm(0.1, 0.2)
    sampled, logged = u.ppf(quantiles), -0.5 * quantiles
    q_u, q_data = (t(np.sin(3 * a))[None, None] for a in (sampled, logged))
    penalty = support_penalty(q_u, q_data, t(u.pdf(logged) / 2)[None], t([-2.0]), t([np.inf]))
    parts = (
        quad(lambda a: u.pdf(a) * (np.sin(3 * a) + 2) ** 2, *ends)[0]
        for ends in [(-3, -0.5), (0, 3)]
    )
    assert penalty.item() == pytest.approx(sum(parts), rel=1e-3)


def test_each_transitions_penalty_is_clipped_from_below():
    q = t([[[3.0, 3.0]]])
    assert support_penalty(q, q, t([[0.5, 100.0]]), v_min=t([1.0]), clip=t([1.0])) == (2 - 1) / 2


def ramp(factor=1.0):
    """A larger action pays more, but the data has none far above −0.4."""
    actions = np.random.default_rng(0).normal(-0.4, 0.2, (1000, 1)).clip(-1, 1)
    return Dataset.from_arrays(
        observations=np.zeros((1000, 1)),
        actions=actions,
        rewards=factor * actions[:, 0],
        terminals=np.ones(1000),
        action_space=Box(-1, 1, (1,)),
    )


def chosen(data, **settings):
    agent = make_agent("svr", hidden=(16,), batch_size=64, learning_rate=0.01, **settings)
    return agent.fit(data, gamma=0.5).act([[0.0]]).item()


def test_the_penalty_keeps_the_actor_to_the_support_but_lets_it_improve():
    assert chosen(ramp(), steps=400, actor_rate=0.01, alpha=0.0) > 0.9
    assert -0.35 < chosen(ramp(), steps=400, actor_rate=0.01, alpha=0.3) < 0.3


def test_the_defaults_give_one_policy_at_any_scale_of_the_rewards():
    assert chosen(ramp(1000.0), steps=50) == pytest.approx(chosen(ramp(), steps=50), abs=1e-3)
