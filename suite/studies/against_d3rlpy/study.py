"""Are the rivals as good here as in d3rlpy? Default settings, at d3rlpy's size and steps.

The logs must be in the working folder. The CartPole and Pendulum ones are d3rlpy's, as kept in
https://github.com/AgileRL/AgileRL, and the hopper rows are from https://github.com/pcheng2/TSRL.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from ....algorithms import make_agent
from ....envs.errors import InputError
from ....envs.policy import Policy, members_of
from ....envs.tasks.logged import logged_task
from ...study import Row, Study

_STEPS, _RESETS = 5000, range(10)
_CARTPOLE = {"env": "CartPole-v1", "max_episode_steps": 200}
#: Each log's options, and how its SHA-256 begins, since a stored part's key doesn't cover the file.
_LOGS: dict[str, tuple[dict[str, Any], str]] = {
    "cartpole_v1.1.0.h5": (_CARTPOLE, "a8594796949e29de"),
    "cartpole_random_v1.1.0.h5": (_CARTPOLE, "a0ea078e3dae2af0"),
    "pendulum_v1.1.0.h5": ({"env": "Pendulum-v1"}, "954e206aba035c63"),
    "hopper-medium-v2.npz": ({}, "1f0e8b12cd6a19c1"),
}
#: d3rlpy 2.8.1's three seeds on each log, at 2×64, batch 256 and rates of 1e-3.
#: () means that it has no figure, and None that we make none either.
_PEER: dict[str, list[tuple[int, ...] | None]] = {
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
_PARTS = {
    (name, log): scores
    for name, own in _PEER.items()
    for log, scores in zip(_LOGS, own, strict=True)
    if scores is not None
}


def _greedy_return(env: gymnasium.Env[Any, Any], policy: Policy, reset_seed: int) -> float:
    observation, _ = env.reset(seed=reset_seed)
    earned, ended = 0.0, False
    while not ended:
        observation, reward, terminal, timeout, _ = env.step(policy.act([observation])[0])
        earned, ended = earned + float(reward), terminal or timeout
    return earned


def _measure(part: tuple[str, str], seeds: range) -> Iterator[Row]:
    """The score where the log has reference returns, and else the return."""
    (name, log), peer = part, dict(enumerate(_PARTS[part]))
    options, digest = _LOGS[log]
    task = logged_task(None, Path(), data=log, **options).read()
    if not hashlib.sha256(Path(log).read_bytes()).hexdigest().startswith(digest):
        raise InputError(f"{log} is not the file that d3rlpy was run on")
    agent = make_agent(name, hidden=(64, 64), batch_size=256, steps=_STEPS)
    with task.make_env() as env:
        policies = agent.fit_many([task.log] * len(seeds), seeds=seeds)
        for seed, policy in zip(seeds, policies, strict=True):
            earned = float(
                np.mean([_greedy_return(env, members_of(policy)[0], k) for k in _RESETS])
            )
            ours = task.score(earned) if task.reference else earned
            yield {"log": log, "agent": name, "seed": seed, "ours": ours, "d3rlpy": peer.get(seed)}


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(["log", "agent"])[["ours", "d3rlpy"]].mean().reset_index()


STUDY = Study(
    parts=tuple(_PARTS),
    measure=_measure,
    names=["log", "agent"],
    numbers=["ours", "d3rlpy"],
    summary=_summary,
)
