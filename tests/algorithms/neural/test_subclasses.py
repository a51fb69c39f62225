"""What a subclass overrides is what runs, on every way into training."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from pessibench.algorithms import Agent, make_agent
from pessibench.algorithms.agent import fit_all
from pessibench.algorithms.neural import GreedyActor, Learner, NeuralAgent, TrainState
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.stacking import sharing_work
from pessibench.envs import Dataset, InputError, make_task

DATA = make_task("cartpole").dataset(size=120)


def marked(policy, number):
    policy.value_estimate = number
    return policy


class Marking(AGENTS["cql"]):
    def train(self, run):
        return marked(super().train(run), self.alpha + run.seed)


class Bulk(Agent):
    def train(self, run):
        return self.train_many([run])[0]

    def train_many(self, runs):
        return [make_agent("bc", steps=1).train(run) for run in runs]


class MarkingBulk(Bulk):
    def train(self, run):
        return marked(super().train(run), run.seed)


def test_an_overridden_train_makes_every_policy():
    agent = Marking(steps=2, alpha=0.5)
    assert agent.fit(DATA, seed=3).value_estimate == 3.5
    assert [p.value_estimate for p in agent.fit_many([DATA] * 2, seeds=[1, 2])] == [1.5, 2.5]
    assert [p.value_estimate for p in MarkingBulk().fit_many([DATA] * 2, seeds=[1, 2])] == [1, 2]
    grid = [agent, Marking(steps=2, alpha=0.25)]
    fits = fit_all([(each, DATA, 1) for each in grid], gamma=0.9)
    assert [fit.policy.value_estimate for fit in fits] == [1.5, 1.25]


def test_a_grid_gives_the_policies_that_fit_gives_in_the_datasets_own_units():
    rng = np.random.default_rng(0)
    states = 1e10 + rng.normal(size=(80, 2))
    data = Dataset.from_arrays(
        observations=states,
        actions=rng.integers(5, 7, 80),
        rewards=rng.random(80),
        terminals=np.ones(80),
        action_space=Discrete(2, start=5),
    )
    grid = [make_agent("cql", steps=3, alpha=alpha) for alpha in (0.1, 1.0)]
    stacked = fit_all([(agent, data, 0) for agent in grid], gamma=0.9)
    for agent, (policy, _) in zip(grid, stacked, strict=True):
        assert policy.act(states).tolist() == agent.fit(data, gamma=0.9).act(states).tolist()
        assert set(policy.act(states)) <= {5, 6}


def test_only_runs_that_are_trained_at_once_share_work():
    def parts(agent, *datasets):
        members = [(agent, data, seed) for seed, data in enumerate(datasets)]
        return sharing_work(members, gamma=0.9, device="cpu")

    table = make_task("garnet").dataset(size=50)
    assert parts(make_agent("cql"), DATA, DATA) == parts(Bulk(), DATA, DATA) == [[0, 1]]
    for agent, data in ((Marking(), DATA), (MarkingBulk(), DATA), (make_agent("cql"), table)):
        assert parts(agent, data, data) == [[0], [1]]
    other_shapes = make_task("gridworld", observations="vector").dataset(size=50)
    assert parts(make_agent("cql"), DATA, other_shapes, DATA) == [[0, 2], [1]]


class Cloning(Learner):
    def __init__(self, key):
        self.key = key

    def init(self, stack):
        network = stack.mlp("scores", stack.state_width, stack.action_width)
        return {self.key: TrainState.of(GreedyActor(network))}

    def step(self, state, batch, settings):
        scores = state[self.key].module.act(batch.observations, None)
        loss = -scores.log_softmax(dim=-1)[..., 1].mean(dim=-1)
        return {self.key: state[self.key].step(loss, 0.1)}, {}


class DictState(NeuralAgent):
    key: str = "actor"

    def learner(self, data):
        return Cloning(self.key)


def test_a_dict_state_needs_no_policy_method():
    assert np.all(DictState(steps=20).fit(DATA).act(DATA.observations) == 1)
    with pytest.raises(InputError, match="Cloning has no `actor`, so it must override `policy`"):
        DictState(steps=1, key="pi").fit(DATA)
