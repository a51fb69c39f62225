"""No default depends on the units of the rewards, or on their origin where episodes never end."""

from dataclasses import replace

import numpy as np
import pytest

from cases import slow_except, takes_gradient_steps
from pessibench.algorithms import make_agent
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.scales import td_std
from pessibench.envs import Dataset, make_task
from pessibench.envs.policy import scored_probs

TASKS = {
    "endless": lambda: make_task("garnet", states=8, instance=1000),
    "ending": lambda: make_task("gridworld", layout=["S..G", ".X.."]),
    "features": lambda: make_task("linear-mdp", states=8, actions=3, d=5),
    "vectors": lambda: make_task("random-mdp", states=5, actions=2, observations="vector"),
}


def in_other_units(data, factor, shift):
    def moved(ends):
        return ends and tuple(factor * end + shift for end in ends)

    return replace(
        data,
        rewards=factor * data.rewards + shift,
        reward_range=moved(data.reward_range),
        ongoing_reward_range=moved(data.ongoing_reward_range),
    )


@pytest.mark.usefixtures("brief_delegates")
@pytest.mark.parametrize("kind", slow_except(TASKS, "endless"))
@pytest.mark.parametrize("name", sorted(AGENTS))
def test_rewards_in_other_units_give_the_same_policy(name, kind):
    task, agent = TASKS[kind](), make_agent(name)
    data = task.dataset(size=200, behavior="soft-30")
    if agent.refusal(data):
        pytest.skip("it doesn't take these spaces")
    if takes_gradient_steps(agent, data):
        agent = make_agent(name, steps=10)
    elif kind == "vectors" and name != "auto":
        agent = make_agent(name, fourier_features=8)
    # A terminal state is worth 0, and so is Basic RL's unseen pair, however rewards are shifted.
    shifts = kind != "ending" and name != "basic-rl"
    changes = [(1, 0), (1000, 0), (0.001, 0), *[(1, -7)] * shifts]
    policies = [agent.fit(in_other_units(data, *change), gamma=task.gamma) for change in changes]
    first, *others = (scored_probs(p, data.observations, data.action_space.n) for p in policies)
    assert [np.abs(other - first).max(axis=1).mean() for other in others] == pytest.approx(
        [0] * len(others), abs=0.011
    )


@pytest.mark.parametrize("name", sorted(AGENTS))
def test_with_continuous_actions_too(name):
    data = make_task("planted", instance=1000).dataset(size=200, behavior="random")
    if make_agent(name).refusal(data) or not takes_gradient_steps(make_agent(name), data):
        pytest.skip("it doesn't train on these spaces")
    agent = make_agent(name, steps=10, batch_size=32)
    changed = (in_other_units(data, *change) for change in [(1, 0), (1000, 0), (1, -7)])
    first, *others = (agent.fit(x, gamma=0.95).act(data.observations) for x in changed)
    assert np.abs(np.array(others) - first).mean() < 1e-3


@pytest.mark.parametrize("tabular", [False, True])
def test_td_std_is_the_noise_that_no_value_function_explains(tabular):
    """Rewards are V(s) − γ V(s′) plus noise, so the true V leaves exactly that noise."""
    rng, gamma = np.random.default_rng(0), 0.9
    path = rng.integers(6, size=4001) if tabular else rng.uniform(-1, 1, (4001, 2))
    values = 5 * np.sin(path if tabular else path.sum(axis=1))
    data = Dataset.from_arrays(
        observations=path[:-1],
        actions=rng.uniform(-1, 1, (4000, 1)),
        rewards=values[:-1] - gamma * values[1:] + rng.normal(0, 0.5, 4000),
        next_observations=path[1:],
        terminals=np.zeros(4000, bool),
    )
    assert data.rewards.std() > 3
    assert td_std(data, gamma) == pytest.approx(0.5, rel=0.05)
