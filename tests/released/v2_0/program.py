"""A program written against pessibench 2.0's manual. Run it in a copy of this folder."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from pessibench.algorithms import load_policy, make_agent, neural
from pessibench.envs import load_dataset, make_task
from pessibench.suite.cli import main


def command(line, status=0):
    sys.argv = ["pessibench", *line.split()]
    with redirect_stdout(StringIO()) as printed:
        try:
            main()
        except SystemExit as stop:
            ended = stop.code
    assert ended == status, line
    return printed.getvalue()


# Every name, and every setting.
facts, listed = json.loads(Path("expected.json").read_text()), json.loads(command("list --json"))
assert all(set(names) <= set(listed[kind]) for kind, names in facts["listed"].items())
for name, settings in facts["settings"].items():
    assert make_agent(name, **settings).name == name
assert all(hasattr(neural, name) for name in facts["neural"])

# Tasks, data, and the agent with no setting.
lake = make_task("frozen-lake", side=4, instance=3)
policy = make_agent("auto").fit(lake.dataset(size=500, behavior="soft-30"), gamma=lake.gamma)
assert lake.score(lake.evaluate(policy).episode_return) <= 100.001
episode = {"obs": [0, 1], "actions": [0, 1], "rewards": [-0.01, 1], "dones": [0, 1]}
known = load_dataset([episode] * 3, reward_range=(-1, 1), ongoing_reward_range=(-0.01, -0.01))
assert np.allclose(known.value_range(0.99), (-1, 1), atol=0.011)


# A method in a learnt model.
class Penalised(neural.SoftActorCriticInModel):
    def penalise(self, state, rows, prediction, settings):
        return rows._replace(rewards=rows.rewards - prediction.disagreement)


@neural.register("own-in-model")
class InModel(neural.ModelBasedAgent):
    def learner(self, data):
        return Penalised()


# An actor that samples in its own way.
@dataclass(frozen=True)
class Jittery(neural.Actor):
    network: neural.Network

    @property
    def noise_width(self):
        return 1

    def act(self, states, noise):
        return (self.network(states) + (0 if noise is None else noise)).tanh()


class Cloning(neural.Learner):
    def init(self, stack):
        return neural.TrainState.of(stack.mlp("actor", stack.state_width, stack.action_width))

    def step(self, state, batch, settings):
        loss = (state.module(batch.observations).tanh() - batch.actions).square().mean(dim=(1, 2))
        return state.step(loss, settings.learning_rate), {"actor_loss": loss}

    def policy(self, state):
        return Jittery(state.frozen), None


@neural.register("own-actor")
class OwnActor(neural.NeuralAgent):
    action_spaces = InModel.action_spaces

    def learner(self, data):
        return Cloning()


swings = make_task("pendulum").dataset(size=200, behavior="random")
states, brief = swings.observations[:3], {"steps": 4, "hidden": (8,)}
planned = make_agent("own-in-model", model_hidden=(8,), **brief).fit(swings)
assert planned.act(states).shape == (3, 1)
make_agent("own-actor", precision="bfloat16", **brief).fit(swings).save("own.safetensors")
own = load_policy("own.safetensors")
assert not np.allclose(own.act(states), own.act(states, np.random.default_rng(0)))

# Checking results, and publishing them.
command("run experiment.toml --out again --workers 0")
command("verify again --runs 2 --seed 0")
command("report again --site site")
assert Path("site/index.html").exists()
runs = pd.read_csv("again/runs.csv")
runs[runs["seed"] == 7].to_csv("again/runs.csv", index=False)
command("verify again --runs 1", status=1)
for option in ("--settings-tried", "--tuned-on", "--set", "--track", "--agent", "--out"):
    assert option in command("submit --help")

# A log of single decisions, from a spreadsheet.
log = pd.read_csv("log.csv")
log.to_excel("log.xlsx", sheet_name="offers", index=False)
assert (
    json.loads(command("inspect log.xlsx --sheet offers --ignore chance --json"))["episodes"] == 600
)
command("compare log.csv --features ward --propensity chance --agents auto,pevi --workers 0")
table = pd.read_csv("results/compare-log/comparison.csv")
assert set(pd.read_csv("compared/comparison.csv")) <= set(table)
chosen = load_policy("results/compare-log/policy.safetensors")
assert chosen.decide({"ward": ["east", "west"]}).tolist() == ["cool", "wait"]
print("done")
