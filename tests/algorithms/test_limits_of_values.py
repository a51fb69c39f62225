"""TD targets use only allowed actions, and value estimates stay within the value range."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from pessibench.algorithms import Agent, make_agent, register
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import Dataset, make_task
from pessibench.envs.data.masks import ActionMask
from pessibench.envs.policy import TablePolicy
from pessibench.suite import run

ALLOWED = np.array([[1, 1], [1, 0], [0, 1]], dtype=bool)


def toll_road(vectors):
    """At the start, action 0 ends at a cost of 1. Action 1 leads to where only a toll of 10 is
    allowed. The other action is masked there, though elsewhere it is free."""
    steps = [(0, 0, -1, 0, 1), (0, 1, 0, 1, 0), (1, 0, -10, 1, 1), (2, 1, 0, 2, 1)]
    states, actions, rewards, next_states, terminals = np.tile(steps, (100, 1)).T
    observations = np.column_stack([np.arange(3) / 9, ALLOWED]) if vectors else np.arange(3)
    data = Dataset.from_arrays(
        observations=observations[states],
        next_observations=observations[next_states],
        initial_observations=observations[:1],
        actions=actions,
        rewards=rewards,
        terminals=terminals,
    )
    return replace(data, action_mask=ActionMask(2, None if vectors else ALLOWED))


UNPESSIMISTIC = [
    ("fqi", {}),
    ("pevi", {"beta": 0.0, "prior": "mean"}),
    ("bcp", {"lam": 1e6, "prior": "mean"}),
    ("cql", {"alpha": 0.0}),
    ("bcq", {"threshold": 0.0}),
]
BRIEFLY = {"steps": 400, "hidden": (16,), "learning_rate": 0.01, "batch_size": 32}


@pytest.mark.parametrize(
    ("name", "hyperparameters", "vectors"),
    [
        *(
            (name, hyperparameters, False)
            for name, hyperparameters in [*UNPESSIMISTIC, ("mopo", {"penalty_scale": 0})]
        ),
        *((name, hyperparameters, True) for name, hyperparameters in UNPESSIMISTIC[:3]),
        *(
            (n, values | BRIEFLY, v)
            for n, values in [*UNPESSIMISTIC[3:], ("sac", {})]
            for v in (False, True)
        ),
    ],
    ids=str,
)
def test_a_masked_action_is_no_way_around_a_toll(name, hyperparameters, vectors):
    data = toll_road(vectors)
    policy = make_agent(name, **hyperparameters).fit(data, gamma=0.9)
    assert policy.q_values(data.initial_observations)[0] == pytest.approx([-1, -9], abs=0.7)


def test_without_the_mask_it_would_be():
    data = replace(toll_road(False), action_mask=None)
    assert make_agent("fqi").fit(data, gamma=0.9).q_values([0])[0, 1] > -5


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize("name", [n for n in sorted(AGENTS) if Discrete in AGENTS[n].action_spaces])
def test_every_agent_takes_a_mask(name, brief_delegates):
    agent = make_agent(name, **{"steps": 4} if "steps" in AGENTS[name].model_fields else {})
    for data in map(toll_road, (False, True)):
        if not agent.refusal(data):
            assert np.isfinite(agent.fit(data, gamma=0.9).probs(data.observations)).all()


@pytest.mark.parametrize("name", ["cql", "mopo"])
def test_a_survival_rate_is_estimated_as_one(name):
    task = make_task("icu-sepsis")
    policy = make_agent(name).fit(task.dataset(size=8000, seed=77), gamma=task.gamma)
    assert 0 <= policy.value_estimate <= 1


@pytest.mark.parametrize(("estimate", "status"), [(1.0, "ok"), (1.5, "diverged"), (-1, "diverged")])
def test_an_impossible_estimate_is_never_ok(estimate, status, tmp_path):
    @register("boastful")
    class Boastful(Agent):
        def train(self, run):
            shape = run.data.observation_space.n, run.data.action_space.n
            return TablePolicy(np.full(shape, 1 / shape[1]), value_estimate=estimate)

    task = {"name": "chain", "length": 3}  # which pays 1 at its end, and nothing before
    runs = run({"seeds": 1, "agents": "boastful", "tasks": task}, out=tmp_path)
    assert runs["status"].tolist() == [status]
