"""pessibench's side of speed.py: the CPU milliseconds of one member's step."""

import os
import time
from functools import cache
from itertools import pairwise

import numpy as np
from peer_steps import ACTION_WIDTH, CHOICES, ROWS, STATE_WIDTH

from pessibench.algorithms import make_agent
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import Dataset

NUMBERED_STATES = 100


@cache
def log(actions, seed):
    rng = np.random.default_rng(seed)
    continuous, finite = actions == "continuous", actions == "finite"
    states = rng.standard_normal((ROWS, STATE_WIDTH))
    states = rng.integers(NUMBERED_STATES, size=ROWS) if finite else states
    return Dataset.from_arrays(
        observations=states,
        initial_observations=states[:1],  # each report values these, which is not training
        actions=rng.uniform(-1, 1, (ROWS, ACTION_WIDTH))
        if continuous
        else rng.integers(CHOICES, size=ROWS),
        rewards=rng.random(ROWS),
        terminals=np.arange(ROWS) % 100 == 99,
    )


def fit(name, actions, width, members, steps, callback=None, device="cpu"):
    settings = {"hidden": (width, width) if width else (), "steps": steps, "batch_size": 256}
    # Cloning first, measuring the data's noise, and fitting a model are set-up, and not the step.
    settings |= {"alpha": 1.0} if name == "cql" else {}
    settings |= {"model_steps": 1} if name in ("mopo", "morel") else {}
    if "warm_start" in AGENTS[name].model_fields and (name != "cql" or actions == "continuous"):
        settings["warm_start"] = 0.0
    logs = [log(actions, seed) for seed in range(members)]
    make_agent(name, **settings).fit_many(
        logs, seeds=range(members), callback=callback, device=device
    )


def milliseconds(name, actions, width, members, steps, mode):
    """The time between each stack's first report and its last, which leaves compiling out."""
    os.environ["PESSIBENCH_COMPILE"], reports = mode, {}

    def note(progress):
        reports[progress.member, progress.step] = time.process_time()

    fit(name, actions, width, members, steps, note)
    # Members of one stack report in a row, and the snapshots between them are not training.
    times, total = sorted((at, step) for (_, step), at in reports.items()), 0.0
    for (earlier, before), (later, step) in pairwise(times):
        total += (later - earlier) * (step > before)
    return 1000 * total / (steps - steps // 10) / members
