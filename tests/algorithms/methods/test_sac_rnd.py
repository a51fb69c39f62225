"""SAC-RND's networks against PyTorch's own, and its bonus on data with a known support."""

from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from cases import stack_of
from pessibench.algorithms import make_agent
from pessibench.algorithms.methods.bonus.sac_rnd import (
    Distillation,
    bilinear_features,
    penalised_value,
)
from pessibench.algorithms.neural.training.replay import Replay, each_batch
from pessibench.envs import Dataset

SMALL = {"hidden": (16,), "rnd_hidden": (32, 32), "batch_size": 64}


@cache
def two_bands():
    """Actions lie near 0.4 s, in the states s = ±1. A larger action pays more."""
    rng = np.random.default_rng(0)
    states = rng.choice([-1.0, 1.0], (1000, 1))
    actions = 0.4 * states + rng.uniform(-0.1, 0.1, (1000, 1))
    return Dataset.from_arrays(
        observations=states,
        actions=actions,
        rewards=actions[:, 0],
        terminals=np.ones(1000),
        action_space=Box(-1, 1, (1,)),
    )


def test_a_linear_layer_on_the_features_is_a_bilinear_layer_with_linear_terms():
    rng = np.random.default_rng(0)
    shapes = (1, 5, 3), (1, 5, 2), (4, 3, 4)
    s, a, kernel = (torch.tensor(rng.normal(size=shape)) for shape in shapes)
    products = torch.nn.functional.bilinear(a, s, kernel[:, :2, :3], kernel[:, 2, 3])
    expected = products + a @ kernel[:, :2, 3].T + s @ kernel[:, 2, :3].T
    assert torch.allclose(bilinear_features(s, a) @ kernel.flatten(1).T, expected)


def test_each_member_subtracts_its_own_bonus_from_the_lower_critic():
    q = torch.tensor([[[3.0], [1.0]], [[2.0], [5.0]]])
    values = penalised_value(q, torch.tensor([[0.5], [2.0]]), beta=torch.tensor([1.0, 3.0]))
    assert values.tolist() == [[1.5], [-5.0]]


def test_the_bonus_is_the_error_over_its_deviation_in_training_and_is_large_off_the_data():
    stack = stack_of(make_agent("sac-rnd", **SMALL), two_bands())
    rnd, replay, errors = Distillation.of(stack), Replay(stack, 64), []
    for batch in each_batch(replay.batches(*replay.draw(150))):
        pairs = batch.observations, batch.actions
        errors.append(rnd._errors(rnd.predictor.frozen, *pairs).numpy())
        rnd, _ = rnd.update(*pairs, torch.tensor([0.003]))
    final = rnd._errors(rnd.predictor.frozen, *pairs).numpy()
    assert rnd.bonus(*pairs).numpy() == pytest.approx(final / np.std(errors), rel=1e-3)
    # Each state with the other's actions: both are in the data, but never together.
    assert rnd.bonus(batch.observations, -batch.actions).min() > 10 * rnd.bonus(*pairs).max()


def test_the_bonus_keeps_the_actor_to_the_data():
    def actions(beta):
        settings = {"steps": 400, "warm_start": 0.4, "learning_rate": 0.01, "actor_rate": 0.01}
        agent = make_agent("sac-rnd", beta=beta, **settings, **SMALL)
        return agent.fit(two_bands()).act([[-1.0], [1.0]]).ravel()

    assert actions(0.0)[1] > 0.6  # the data ends at 0.5
    assert actions(300.0) == pytest.approx([-0.4, 0.4], abs=0.1)


def test_the_predictors_error_on_the_data_itself_does_not_make_survival_worthless():
    # Every step earns 1, and a negative action ends the episode, so the values lie in [1, 10].
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (1000, 1))
    states, next_states = rng.normal(size=(2, 1000, 4))
    data = Dataset.from_arrays(
        observations=states,
        next_observations=next_states,
        actions=actions,
        rewards=np.ones(1000),
        terminals=actions[:, 0] < 0,
        action_space=Box(-1, 1, (1,)),
    )
    settings = {"steps": 300, "learning_rate": 0.01, "actor_rate": 0.01}
    agent = make_agent("sac-rnd", beta=30.0, **settings, **SMALL | {"rnd_hidden": (8,)})
    assert agent.fit(data, gamma=0.9).value_estimate > 5
