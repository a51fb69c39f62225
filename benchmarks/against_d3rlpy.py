"""Are the rivals as good here as in d3rlpy? Default settings, at d3rlpy's size and steps.

Usage: python benchmarks/against_d3rlpy.py DATA OUT.csv [AGENT ...]

DATA holds the files below. OUT.csv gains a row for each seed, and rows that it has are not redone.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from pessibench.algorithms import make_agent
from pessibench.envs.tasks.logged import logged_task
from pessibench.suite.execution.conditions import job_conditions

SEEDS, STEPS, RESETS = range(3), 5000, range(10)
CARTPOLE = {"env": "CartPole-v1", "max_episode_steps": 200}
LOGS = {
    "classic/cartpole_v1.1.0.h5": CARTPOLE,
    "classic/cartpole_random_v1.1.0.h5": CARTPOLE,
    "classic/pendulum_v1.1.0.h5": {"env": "Pendulum-v1"},
    "d4rl-10k/hopper-medium-v2.npz": {},
}
#: d3rlpy 2.8.1's three seeds on each log, at 2×64, batch 256 and rates of 1e-3.
#: () means that it has no figure, and None that we make none either.
PEER = {
    "cql": [(200, 182, 200), (200, 200, 200), (-265, -134, -133), (17, 3, 64)],
    "bcq": [(150, 108, 101), (98, 65, 45), (-134, -133, -134), (36, 40, 35)],
    "bc": [None, None, None, (36, 52, 55)],
    "iql": [None, None, None, (40, 23, 31)],
    "td3bc": [None, None, None, (46, 48, 58)],
    "atac": [(), (), None, ()],
    "bcp-neural": [(), (), None, ()],
    "mopo": [None, None, (), None],
    "morel": [None, None, (), None],
}


def greedy_return(env, policy, reset_seed):
    observation, _ = env.reset(seed=reset_seed)
    earned, ended = 0.0, False
    while not ended:
        observation, reward, terminal, timeout, _ = env.step(policy.act([observation])[0])
        earned, ended = earned + reward, terminal or timeout
    return earned


def measured(folder, log, name):
    """For each seed, the score where the log has reference returns, and else the return."""
    task = logged_task(None, folder, data=log, **LOGS[log]).read()
    agent = make_agent(name, hidden=(64, 64), batch_size=256, steps=STEPS)
    with job_conditions(), task.make_env() as env:
        policies = agent.fit_many([task.log] * len(SEEDS), seeds=SEEDS)
        returns = [np.mean([greedy_return(env, p, k) for k in RESETS]) for p in policies]
    return [task.score(earned) for earned in returns] if task.reference else returns


def main(folder, out, *names):
    done = pd.read_csv(out) if Path(out).exists() else pd.DataFrame(columns=["log", "agent"])
    for name in names or PEER:
        for log, peer in zip(LOGS, PEER[name], strict=True):
            if peer is None or ((done["log"] == log) & (done["agent"] == name)).any():
                continue
            ours = np.round(measured(Path(folder), log, name), 1)
            rows = {"log": log, "agent": name, "seed": SEEDS, "ours": ours, "d3rlpy": peer or None}
            pd.DataFrame(rows).to_csv(out, mode="a", header=not Path(out).exists(), index=False)
    print(pd.read_csv(out).groupby(["log", "agent"])[["ours", "d3rlpy"]].mean().round(1))


if __name__ == "__main__":
    main(*sys.argv[1:])
