"""A program written against pessibench 1.1's manual. Run it in a copy of this folder."""

import json
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete, MultiDiscrete

from pessibench.algorithms import load_policy, make_agent, neural
from pessibench.envs import exact_task, load_dataset, make_task, register_task, simulated_task
from pessibench.suite import rebuild, run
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


# Tasks and data.
vectors = make_task("gridworld", observations="vector", noise=0.1, distractors=1, views=4)
assert vectors.dataset(trajectories=3).observations.shape[1] == 3
episode = {"obs": [0, 1], "actions": [[0, 1], [1, 1]], "rewards": [0, 1], "dones": [0, 1]}
dials = load_dataset([episode] * 3, action_space=MultiDiscrete([2, 2]), value_range=(0, 1))
assert make_agent("pevi").fit(dials).act([1]).tolist() == [[1, 1]]


@register_task("two-doors")
def two_doors(*, prize: float = 3.0):
    moves, rewards = np.tile([0.0, 1.0], (2, 2, 1)), [[1.0, prize], [0.0, 0.0]]
    return exact_task(transitions=moves, rewards=rewards, terminal=[False, True])


leaning = simulated_task("CartPole-v1", behaviors={"lean": lambda seen: 1 * (seen[:, 2] > 0)})
assert leaning.dataset(trajectories=2).episodes == 2

# Agents, and the trainer's names.
facts = json.loads(Path("expected.json").read_text())
for name, settings in facts["settings"].items():
    assert make_agent(name, **settings).name == name
assert all(hasattr(neural, name) for name in facts["neural"])

# Experiments, and their policies.
experiment = {"seeds": 2, "agents": "bcp", "tasks": {"name": "two-doors", "size": 50}}
runs = run(experiment, out="own", save_policies=True)
assert runs["return"].tolist() == [3, 3]
task, data, agent, policy = rebuild(experiment, runs.iloc[1])
assert data.observation_space == Discrete(2)
assert load_policy(Path("own", runs["policy"][1])).act([0]) == policy.act([0])
policy.save("own.safetensors")
for name, seed in (("first", 0), ("second", 1)):
    run({"seeds": 1, "first_seed": seed, "agents": "fqi", "tasks": "chain"}, out=name)
command("merge first second --out joined")
assert pd.read_csv("joined/runs.csv")["seed"].tolist() == [0, 1]
command("report results --agents fqi,pevi --highlight pevi --protocol offline --format svg")
assert Path("results/for-paper/table.tex").exists()
command("run experiment.toml --dry-run")

# A log of one's own.
columns = "--episode customer --propensity chance --allowed options --ignore mine"
assert json.loads(command(f"inspect log.csv {columns} --json"))["episodes"] == 300
columns = columns.replace("--ignore", "--candidate")
command(f"compare log.csv {columns} --gamma 1 --reward-range -2 2 --agents fqi --workers 0")
table = pd.read_csv("results/compare-log/comparison.csv")
assert set(pd.read_csv("compared/comparison.csv")) <= set(table)
assert {"behaviour", "tested rule: mine"} <= set(table["policy"])
for name in ("summary.txt", "comparison.html"):
    assert Path("results/compare-log", name).exists()
chosen = load_policy("results/compare-log/policy.safetensors")
rows = {"heat": [0.8, -0.8], "ward": ["east", "west"], "options": ["wait|cool"] * 2}
assert chosen.decide(rows).tolist() == ["cool", "wait"]
assert chosen.unfamiliar(rows | {"heat": [0.5, 99]}).tolist() == [False, True]
pd.read_csv("log.csv").to_csv("other.txt", sep=";", decimal=",", encoding="cp1252", index=False)
command("inspect other.txt --episode customer --separator ; --decimal , --encoding cp1252")
print("done")
