"""CPU time for one training step, ours against d3rlpy's, measured in turns on one thread.

Usage: python benchmarks/speed.py PEER_PYTHON FOLDER

It writes speed.csv, and profile.csv: where the time of a stack of eight goes.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch
from peer_steps import ACTION_WIDTH, CHOICES, ROWS, STATE_WIDTH
from torch.utils._python_dispatch import TorchDispatchMode

from pessibench.algorithms import make_agent
from pessibench.envs import Dataset
from pessibench.suite.execution.conditions import job_conditions

AGENTS = [("cql", "discrete"), ("bcq", "discrete")]
AGENTS += [(name, "continuous") for name in ("iql", "td3bc", "bcq", "cql")]
WIDTHS, MEMBERS, ROUNDS = (64, 256), (1, 8), 3
SECONDS_A_TURN = 0.7
OUTSIDE, PARTS_SHOWN = "Python and autograd", 6
PRODUCTS = dict.fromkeys(("bmm", "baddbmm", "baddbmm_", "mm", "addmm_"), "matrix products")
# Cloning first, and measuring the data's noise for α, are set-up that d3rlpy doesn't have.
SETTINGS = {"cql": {"warm_start": 0.0, "alpha": 1.0}}


def log(actions, seed):
    rng = np.random.default_rng(seed)
    return Dataset.from_arrays(
        observations=rng.standard_normal((ROWS, STATE_WIDTH)),
        actions=rng.integers(CHOICES, size=ROWS)
        if actions == "discrete"
        else rng.uniform(-1, 1, (ROWS, ACTION_WIDTH)),
        rewards=rng.random(ROWS),
        terminals=np.arange(ROWS) % 100 == 99,
    )


def fit(name, logs, width, steps):
    agent = make_agent(name, hidden=(width, width), steps=steps, **SETTINGS.get(name, {}))
    agent.fit_many(logs, seeds=range(len(logs)))


def our_milliseconds(name, logs, width, steps):
    """What `steps` more steps add to a `fit_many`, for each member and step."""
    times = [time.process_time()]
    for total in (2, 2 + steps):
        fit(name, logs, width, total)
        times.append(time.process_time())
    return 1000 * np.diff(times, n=2)[0] / steps / len(logs)


class Products(TorchDispatchMode):
    """Counts the matrix products that are taken, by their shapes."""

    def __init__(self):
        super().__init__()
        self.shapes = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.overloadpacket in (torch.ops.aten.bmm, torch.ops.aten.baddbmm):
            self.shapes[tuple(tuple(matrix.shape) for matrix in arguments[-2:])] += 1
        return operator(*arguments, **(options or {}))


def floor_milliseconds(name, logs, width):
    """The matrix products of a step, forward and backward, with nothing between them."""
    counts = []
    for steps in (2, 4):
        with Products() as products:
            fit(name, logs, width, steps)
        counts.append(products.shapes)
    total = 0.0
    for shapes, count in (counts[1] - counts[0]).items():
        left, right = map(torch.randn, shapes)
        result, repeats, began = torch.bmm(left, right), 0, time.process_time()
        while time.process_time() - began < 0.01:
            torch.bmm(left, right, out=result)
            repeats += 1
        total += count * (time.process_time() - began) / repeats
    return 1000 * total / 2 / len(logs)


def profile(name, actions, width):
    """The shares of a step: matrix products, the dearest other operators, and the rest."""
    logs, spent = [log(actions, seed) for seed in range(MEMBERS[-1])], []
    for steps in (2, 12):
        with torch.profiler.profile() as profiler, torch.profiler.record_function(OUTSIDE):
            fit(name, logs, width, steps)
        times = Counter()
        for event in profiler.key_averages():
            operator = event.key.removeprefix("aten::") if "aten::" in event.key else OUTSIDE
            times[PRODUCTS.get(operator, operator)] += event.self_cpu_time_total
        spent.append(times)
    added = spent[1] - spent[0]
    for operator, microseconds in added.most_common(PARTS_SHOWN):
        place = {"agent": name, "actions": actions, "hidden": f"2x{width}"}
        yield place | {"part": operator, "share": microseconds / added.total()}


def measure(peer, name, actions, width):
    def peer_milliseconds(steps):
        print(json.dumps([name, actions, width, steps]), file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    def steps_for(milliseconds, unit):
        return unit * max(round(1000 * SECONDS_A_TURN / milliseconds / unit), 1)

    stacks = {members: [log(actions, seed) for seed in range(members)] for members in MEMBERS}
    fit(name, stacks[1], width, 2)  # pays for what is loaded on first use
    trial = max(our_milliseconds(name, stacks[1], width, 10), 0.3)
    peer_steps, theirs, ours = steps_for(peer_milliseconds(2), 2), [], {m: [] for m in MEMBERS}
    for _ in range(ROUNDS):
        theirs.append(peer_milliseconds(peer_steps))
        for members, logs in stacks.items():
            # The trainer draws its batches fifty at a time.
            steps = steps_for(trial * members / 2, 50 if trial < 10 else 2)
            ours[members].append(our_milliseconds(name, logs, width, steps))
    for members, logs in stacks.items():
        yield {
            **{"agent": name, "actions": actions, "hidden": f"2x{width}", "members": members},
            **{"ours_ms": median(ours[members]), "peer_ms": median(theirs)},
            "ratio": median(theirs) / median(ours[members]),
            "matmul_floor_ms": floor_milliseconds(name, logs, width),
        }


def main(peer_python, folder):
    command, rows, parts = [peer_python, Path(__file__).with_name("peer_steps.py")], [], []
    one_thread = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=one_thread, **pipes) as peer, job_conditions():
        for (name, actions), width in product(AGENTS, WIDTHS):
            rows += measure(peer, name, actions, width)
        for (name, actions), width in product(AGENTS, WIDTHS):
            parts += profile(name, actions, width)
    table = pd.DataFrame(rows).round(3)
    Path(folder).mkdir(parents=True, exist_ok=True)
    table.to_csv(Path(folder, "speed.csv"), index=False)
    pd.DataFrame(parts).round(3).to_csv(Path(folder, "profile.csv"), index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
