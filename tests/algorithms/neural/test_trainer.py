"""What the trainer reports beside a learner's losses."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

from pessibench.algorithms import make_agent
from pessibench.algorithms.neural import Learner, NeuralAgent, SoftActor
from pessibench.envs import make_task
from pessibench.envs.storable import to_safetensors


def last_report(agent, data):
    reports = []
    agent.fit(data, callback=reports.append)
    return reports[-1]


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("sac", "pendulum", {"q", "entropy", "temperature"}),
        ("td3bc", "pendulum", {"q"}),
        ("bc", "pendulum", set()),
        ("bc", "cartpole", {"entropy"}),
        ("cql", "gridworld", {"q"}),
    ],
)
def test_an_agent_reports_what_it_has_and_trains_as_it_would_unwatched(name, task, expected):
    agent, data = make_agent(name, steps=10), make_task(task).dataset(size=200, behavior="random")
    report = last_report(agent, data)
    assert report.metrics.keys() & {"q", "entropy", "temperature"} == expected
    assert to_safetensors(report.policy) == to_safetensors(agent.fit(data))


def test_q_is_in_the_rewards_own_units():
    data = make_task("pendulum").dataset(size=200, behavior="random")
    data = replace(data, rewards=np.full(200, -7.0))
    report = last_report(make_agent("td3bc", steps=10), data)
    values = report.policy.action_values(data.observations, data.actions)
    assert report.metrics["q"] == pytest.approx(values.mean())
    assert report.metrics["q"] == pytest.approx(-7 / (1 - 0.99), rel=0.1)


class Idle(Learner):
    """A user's learner, whose state is nested, and which has a `q` of its own."""

    def init(self, stack):
        actor = SoftActor.of(stack.stochastic_actor(), stack.settings.heat)
        return {"parts": (actor, stack.critics(2))}

    def step(self, state, batch, settings):
        return state, {"q": settings.heat + 1}

    def policy(self, state):
        return state["parts"][0].frozen, state["parts"][1]


class IdleAgent(NeuralAgent):
    action_spaces = (Discrete, Box)
    heat: float = 0.25

    def learner(self, data):
        return Idle()


def test_a_users_agent_gets_its_temperature_and_entropy_and_keeps_its_own_q():
    data = make_task("fork", instance=1000).dataset(size=1000, behavior="random")
    data = replace(data, observations=np.zeros_like(data.observations))
    report = last_report(IdleAgent(steps=1), data)
    actions = report.policy.act(np.zeros((20_000, 2)), np.random.default_rng(0))[:, 0]
    assert report.metrics == {
        "q": 1.25,
        "temperature": pytest.approx(0.25),
        "entropy": pytest.approx(stats.differential_entropy(actions), abs=0.05),
    }


def test_with_discrete_actions_the_entropy_is_exact():
    data = make_task("cartpole").dataset(size=200, behavior="random")
    report = last_report(IdleAgent(steps=1, hidden=(8,)), data)
    entropies = stats.entropy(report.policy.probs(data.observations), axis=1)
    assert report.metrics["entropy"] == pytest.approx(entropies.mean(), rel=1e-4)
