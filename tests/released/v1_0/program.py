"""A program written against pessibench 1.0's manual. Run it in a copy of this folder."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from pessibench.algorithms import (
    Agent,
    DiscretePolicy,
    Mixture,
    Pessimism,
    Policy,
    Progress,
    Run,
    load_policy,
    make_agent,
    register,
)
from pessibench.envs import Dataset, InputError, load_dataset, make_task, subsample
from pessibench.suite import run


def command(*arguments, status=0):
    program = [sys.executable, "-c", "from pessibench.suite.cli import main; main()"]
    done = subprocess.run([*program, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


# Tasks and data.
task = make_task("gridworld", slip=0.1)
data = task.dataset(size=1000, behavior="expert-broad", seed=1)
assert (task.name, len(data), data.dropped) == ("gridworld-v1(slip=0.1)", 1000, 0)
assert len(data.episode_returns) == data.episodes == data.episode_ids.max() + 1
assert data.value_range(task.gamma)[0] < data.mean_return < data.reward_range[1]
assert len(subsample(data, size=200, seed=0, drop_best=0.2)) == 200
assert len(task.dataset(size=200, hole_on_path=0.2, sampling="independent")) == 200
assert isinstance(task.make_env(), gymnasium.Env)
assert "pessibench/D4RLHopper-v0" in gymnasium.registry
arrays = {"observations": [0, 1, 0], "actions": [1, 0, 1], "rewards": [0, 1, 0]}
own = Dataset.from_arrays(**arrays, terminals=[0, 1, 1], reward_range=(0, 1))
assert load_dataset(arrays | {"terminals": [0, 1, 1]}).content_hash == own.content_hash

# Agents and policies.
reports = []
policy = make_agent("bcp", lam_scale=3.0).fit(data, gamma=task.gamma, callback=reports.append)
assert isinstance(policy, Policy)
assert isinstance(reports[-1], Progress)
assert reports[-1].step > reports[0].member == 0
states = data.observations[:5]
assert policy.probs(states).shape == policy.q_values(states).shape == (5, 4)
assert policy.action_values(states, policy.act(states, np.random.default_rng(0))).shape == (5,)
evaluation = task.evaluate(policy)
assert task.score(evaluation.episode_return) > 0
assert np.isfinite([policy.value_estimate, evaluation.true_value]).all()
assert isinstance(make_agent("bcp", step_rule="theory", mixture=True).fit(data), Mixture)
swings = make_task("pendulum", episodes=1).dataset(size=300)
agent = make_agent("td3bc", steps=10, hidden=(8,), batch_size=16, reward_scale="returns")
stack = agent.fit_many([swings] * 2, seeds=[0, 1], device="cpu", checkpoints="checkpoints")
assert [member.act(swings.observations).shape for member in stack] == [(300, 1)] * 2
for name, settings in json.loads(Path("settings.json").read_text()).items():
    assert make_agent(name, **settings).name == name
try:
    make_agent("bcp", lambda_=1)
    raise AssertionError("an unknown setting was taken")
except InputError:
    pass


# A method of one's own.
class Commonest(DiscretePolicy):
    sampled = True

    def __init__(self, counts):
        self.counts = counts

    def probs(self, observations):
        rows = self.counts[np.asarray(observations)]
        return rows / rows.sum(axis=1, keepdims=True)


@register("commonest")
class Cloner(Agent):
    observation_spaces = (Discrete,)
    pessimism = Pessimism("prior", grid=(10.0, 0.1))

    prior: float = 1.0

    def train(self, run: Run):
        counts = np.full((run.data.observation_space.n, run.data.action_space.n), self.prior)
        np.add.at(counts, (run.data.observations, run.data.actions), 1)
        run.report(1, policy := Commonest(counts), loss=0.0)
        return policy

    def function_class(self, data):
        return "tabular"


experiment = {
    "agents": [{"name": "commonest", "grid": True}, "pevi"],
    "tasks": {"name": "gridworld", "size": [200, 400]},
}
runs = run(experiment, out="own", seeds=2, workers=0, device="cpu", time_limit=600)
assert (len(runs), set(runs["status"])) == (16, {"ok"})
assert set(Path("results/runs.csv").read_text().splitlines()[0].split(",")) <= set(runs.columns)

# The command line.
assert {"bcp", "iql"} <= set(json.loads(command("list", "--json"))["agents"])
command("collect", "gridworld", "--size", "3000", "--seed", "1", "--out", "walks.hdf5")
assert json.loads(command("inspect", "walks.hdf5", "--json"))["transitions"] == 3000
command("compare", "walks.hdf5", "--agents", "pevi", "--workers", "0", "--out", "compared")
assert load_policy("compared/policy.safetensors").decide([0, 1]).shape == (2,)
command("run", "no-such-experiment", status=2)
print("done")
