"""One contract, over the whole registry."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from cases import slow_except
from pessibench.algorithms import Agent, make_agent
from pessibench.algorithms.contract import check_agent
from pessibench.algorithms.neural import Learner, NeuralAgent, TrainState
from pessibench.algorithms.policies import GreedyPolicy
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import make_task

RESUMES = "resumes to the same policy"
SMALL = {"fourier_features": 16, "samples": 2, "critics": 3}


def problems(agent):
    return {finding.check for finding in check_agent(agent) if finding.problem}


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize("name", slow_except(sorted(AGENTS), "bcp", "bc", "td3bc"))
@pytest.mark.usefixtures("brief_delegates")
def test_every_agent_keeps_the_contract(name):
    small = {key: value for key, value in SMALL.items() if key in AGENTS[name].model_fields}
    findings = list(check_agent(make_agent(name, **small)))
    assert [finding for finding in findings if finding.problem] == []
    assert len({finding.spaces for finding in findings}) == 4
    assert AGENTS[name].paper


class Faulty(Agent):
    name = "faulty"
    fault: str

    def train(self, run):
        width = run.data.action_space.n + (self.fault == "an extra action")
        values = np.arange(width)
        if self.fault == "no seed":
            values = np.random.default_rng().random((300, width))
        if self.fault == "writes":
            run.data.rewards.flags.writeable = True
            run.data.rewards[0] = 0.5

        def q(observations):
            return np.resize(values, (len(observations), width))

        return GreedyPolicy(run.data.observation_space, q, q)


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("none", set()),
        ("an extra action", {"gives valid actions"}),
        ("writes", {"leaves the data unchanged"}),
        ("no seed", {"is deterministic", "trains alike alone and with others", RESUMES}),
    ],
)
def test_the_contract_finds_each_fault(fault, failing):
    assert problems(Faulty(fault=fault)) == failing


class Counting(Learner):
    """It keeps a count outside its state, which a checkpoint therefore lacks."""

    def init(self, stack):
        self.count = 0
        return TrainState.of(stack.stochastic_actor())

    def step(self, state, batch, settings):
        self.count += 1
        loss = -state.module.log_prob(batch.observations, batch.actions).mean(dim=-1)
        return state.step(loss, self.count * settings.learning_rate), {}

    def policy(self, state):
        return state.frozen, None


class Forgetful(NeuralAgent):
    name = "forgetful"

    def learner(self, data):
        return Counting()


def test_the_contract_finds_state_that_a_checkpoint_lacks():
    assert problems(Forgetful()) == {RESUMES}


def test_an_unregistered_agent_is_refused_under_the_name_of_its_class():
    class Unlisted(Agent):
        action_spaces = (Box,)

        def train(self, run):
            raise AssertionError

    assert Unlisted().refusal(make_task("chain").dataset(size=20)).startswith("Unlisted needs Box")
