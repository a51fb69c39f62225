"""Every built-in agent's policy is data: saved or pickled, it comes back exactly."""

import json
import pickle
from contextlib import suppress

import numpy as np
import pytest
from safetensors.numpy import save_file

from pessibench.algorithms import Policy, load_policy, make_agent
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import InputError, make_task
from pessibench.envs.policy import members_of

TASKS = ("gridworld", "linear-mdp", "cartpole", "pendulum")
LOGS = {name: make_task(name).dataset(size=200) for name in TASKS}
VARIANTS = [
    *((name, {}) for name in sorted(AGENTS)),
    ("pevi", {"bonus": "variance"}),
    ("bcp", {"mixture": True}),
    ("cql", {"hidden": ()}),
    ("atac", {"hidden": (8,), "layer_norm": True}),
]


def everything_about(policy, data):
    states, found = data.observations, [type(policy), policy.sampled, policy.value_estimate]
    for member in members_of(policy):
        outputs = [member.act(states), member.act(states, np.random.default_rng(0))]
        with suppress(NotImplementedError):
            outputs.append(member.probs(states))
        with suppress(NotImplementedError):
            outputs.append(member.action_values(states, data.actions))
        found += [(output.dtype, output.tobytes()) for output in outputs]
    return found


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_a_policy_comes_back_exactly(name, settings, tmp_path):
    brief = {"steps": 5} if "steps" in AGENTS[name].model_fields else {}
    agent, path = make_agent(name, **brief, **settings), tmp_path / "policy.safetensors"
    logs = [data for data in LOGS.values() if not agent.refusal(data)]
    assert logs
    for data in logs:
        policy = agent.fit(data, gamma=0.9)
        policy.save(path)
        expected, content = everything_about(policy, data), path.read_bytes()
        assert everything_about(load_policy(path), data) == expected
        assert everything_about(pickle.loads(pickle.dumps(policy)), data) == expected
        agent.fit(data, gamma=0.9).save(path)
        assert path.read_bytes() == content


def test_a_policy_that_is_code_is_refused_and_nothing_is_written(tmp_path):
    class Own(Policy):
        def act(self, observations, rng=None):
            return np.zeros(len(observations))

    with pytest.raises(InputError, match="Own is code"):
        Own().save(tmp_path / "own.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("about", "message"),
    [
        ({"format_version": 3}, "newer pessibench"),
        ({"format_version": 2, "policy": {"class": "os.system", "fields": {}}}, "class os.system"),
        ({"format_version": 2, "policy": {"class": "mixture", "fields": 3}}, "not a policy"),
        ({"format_version": 2, "policy": {"array": "9", "column_major": False}}, "not a policy"),
        ({"format_version": 2, "policy": {"discrete": -1}}, "not a policy"),
        ({"format_version": 2, "policy": 7}, "of type int"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(about, message, tmp_path):
    save_file({"0": np.zeros(1)}, tmp_path / "p", {"pessibench": json.dumps(about)})
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / "p")
