"""pessibench's side of speed.py, which runs it on this release and on an earlier one.

It reads one JSON request a line, and answers each with the CPU milliseconds of one member's step.
It uses only what every release has.
"""

import json
import os
import sys
import time
from functools import cache
from itertools import pairwise

import numpy as np
from peer_steps import ACTION_WIDTH, CHOICES, ROWS, STATE_WIDTH

from pessibench.algorithms import make_agent
from pessibench.envs import Dataset
from pessibench.suite.jobs import job_conditions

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
    settings |= {"error": "surrogate"} if name == "bcp-neural" else {}  # the same in each release
    settings |= {"model_steps": 1} if name in ("mopo", "morel") else {}
    if name in ("atac", "bcp-neural", "mopo", "morel", "msg") or (name, actions) == (
        "cql",
        "continuous",
    ):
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


if __name__ == "__main__":
    # As in a worker. Release 1.0 does this within `job_conditions`.
    getattr(sys.modules[job_conditions.__module__], "keep_freed_memory", lambda: None)()
    with job_conditions():
        for line in sys.stdin:
            print(milliseconds(*json.loads(line)), flush=True)
