"""CPU time for one training step: ours and d3rlpy's, in turns on one thread.

Usage: python benchmarks/speed.py PEER_PYTHON FOLDER
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peer_steps import ACTION_WIDTH, CHOICES, ROWS, STATE_WIDTH
from torch.utils._python_dispatch import TorchDispatchMode

from pessibench.algorithms import make_agent
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import Dataset
from pessibench.suite.execution.conditions import job_conditions, keep_freed_memory

HERE = Path(__file__).parent
WITH_PEER = [("iql", "continuous"), ("td3bc", "continuous"), ("cql", "discrete")]
WITH_PEER += [("bcq", "discrete"), ("bcq", "continuous"), ("cql", "continuous")]
OTHERS = [(name, "continuous") for name in ("bc", "atac", "bcp-neural", "mopo", "morel")]
OTHERS += [(name, "discrete") for name in ("bc", "atac", "bcp-neural")]
#: An agent, its kind of task, and its layers' width, where 0 is a table.
CASES = [(*agent, width) for agent in WITH_PEER for width in (64, 256)]
CASES += [(*agent, 64) for agent in OTHERS]
CASES += [(name, "finite", 0) for name in ("cql", "bcq", "bc", "atac")]
MEMBERS = 1, 8
MODES = {"compiled_ms": "always", "traced_ms": "trace", "eager_ms": "never"}
ROUNDS = 3  # taken in turns, since a shared machine's speed drifts
# A run reports ten times, and in a shorter turn that takes a share which no real run has.
SECONDS_A_TURN = dict.fromkeys(WITH_PEER[:3], 1.0)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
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


@contextmanager
def timer(python, script):
    """A function from a request to the milliseconds that another process measures for it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | ONE_THREAD
    with subprocess.Popen([python, HERE / script], env=environment, **pipes) as process:

        def milliseconds(*request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield milliseconds


class Products(TorchDispatchMode):
    """Counts the matrix products that are taken, by their shapes."""

    def __init__(self):
        super().__init__()
        self.shapes = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.overloadpacket in (torch.ops.aten.bmm, torch.ops.aten.baddbmm):
            self.shapes[tuple(tuple(matrix.shape) for matrix in arguments[-2:])] += 1
        return operator(*arguments, **(options or {}))


def products_milliseconds(case):
    """The matrix products of one member's step, forward and backward, with nothing between them."""
    counts, total = [], 0.0
    os.environ["PESSIBENCH_COMPILE"] = "never"
    for steps in (2, 4):
        with Products() as products:
            fit(*case, 1, steps)
        counts.append(products.shapes)
    for shapes, count in (counts[1] - counts[0]).items():
        left, right = map(torch.randn, shapes)
        result, repeats, began = torch.bmm(left, right), 0, time.process_time()
        while time.process_time() - began < 0.02:
            torch.bmm(left, right, out=result)
            repeats += 1
        total += count * (time.process_time() - began) / repeats
    return 1000 * total / 2


def measure(case, peer):
    """A row for each size of stack, with the median of each time."""
    ours = partial(milliseconds, *case)
    trial, products = ours(1, 10, "never"), products_milliseconds(case)
    ours(1, 10, "always")  # compiles
    for members in MEMBERS:
        # A multiple of 20, since td3bc's steps come in pairs between its ten reports.
        seconds = SECONDS_A_TURN.get(case[:2], 0.4)
        steps = 20 * max(round(1000 * seconds / trial / members**0.6 / 20), 1)
        rounds = []
        for _ in range(ROUNDS):
            rounds.append({column: ours(members, steps, mode) for column, mode in MODES.items()})
            if case[:2] in WITH_PEER:
                rounds[-1]["d3rlpy_ms"] = peer(*case, min(steps, 40))
        name, actions, width = case
        place = {"agent": name, "task": actions, "hidden": f"2x{width}" if width else "none"}
        yield place | {"members": members, "products_ms": products, **pd.DataFrame(rounds).median()}


def main(peer_python, folder):
    rows = []
    keep_freed_memory()
    if hasattr(os, "sched_setaffinity"):  # virtual cores differ in speed, so all take turns on one
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with job_conditions(), timer(peer_python, "peer_steps.py") as peer:
        for case in CASES:
            rows += measure(case, peer)
            print(pd.DataFrame(rows[-2:]).round(2).to_string(index=False, header=len(rows) == 2))
    Path(folder).mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).round(3).to_csv(Path(folder, "speed.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
