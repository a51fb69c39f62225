"""CPU time for one training step: ours and JAX-CORL's, in turns on one core.

Usage: python benchmarks/speed.py PEER_PYTHON PEER_SOURCE FOLDER
"""

import json
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from peer_steps import ACTION_WIDTH, ROWS, STATE_WIDTH

from pessibench.algorithms import make_agent
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import Dataset
from pessibench.suite.execution.conditions import job_conditions, keep_freed_memory

HERE = Path(__file__).parent
WITH_PEER = "iql", "td3bc"
#: An agent, its kind of actions, and its layers' width.
CASES = [(name, "continuous", width) for name in WITH_PEER for width in (64, 256)]
CASES += [(name, "continuous", 64) for name in ("bcp-neural", "cql")] + [("cql", "discrete", 64)]
#: Each column's way of executing a step, and its precision.
MODES = {
    "compiled_ms": ("always", "float32"),
    "bfloat16_ms": ("always", "bfloat16"),
    "eager_ms": ("never", "float32"),
}
ROUNDS = 7  # taken in turns, since a shared machine's speed drifts
# A run reports ten times, and in a shorter turn that takes a share which no real run has.
SECONDS_A_TURN = 1.0
#: One thread each, and JAX doesn't claim most of a GPU's memory.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
CHOICES = 4


@cache
def log(actions, seed):
    rng = np.random.default_rng(seed)
    continuous, states = actions == "continuous", rng.standard_normal((ROWS, STATE_WIDTH))
    return Dataset.from_arrays(
        observations=states,
        initial_observations=states[:1],  # each report values these, which is not training
        actions=rng.uniform(-1, 1, (ROWS, ACTION_WIDTH))
        if continuous
        else rng.integers(CHOICES, size=ROWS),
        rewards=rng.random(ROWS),
        terminals=np.arange(ROWS) % 100 == 99,
    )


def fit(name, actions, width, members, steps, callback=None, device="cpu", precision="float32"):
    settings = {"hidden": (width, width), "steps": steps, "batch_size": 256, "precision": precision}
    settings |= {"layer_norm": name == "td3bc"} if name in WITH_PEER else {}  # as the peer has it
    # Cloning first, measuring the data's noise, and fitting a model are set-up, and not the step.
    settings |= {"alpha": 1.0} if name == "cql" else {}
    settings |= {"model_steps": 1} if "model_steps" in AGENTS[name].model_fields else {}
    if "warm_start" in AGENTS[name].model_fields and (name != "cql" or actions == "continuous"):
        settings["warm_start"] = 0.0
    logs = [log(actions, seed) for seed in range(members)]
    make_agent(name, **settings).fit_many(
        logs, seeds=range(members), callback=callback, device=device
    )


def milliseconds(name, actions, width, mode, precision, steps):
    """The time between a run's first report and its last, which leaves compiling out."""
    os.environ["PESSIBENCH_COMPILE"], times = mode, []

    def note(_):
        times.append(time.process_time())

    fit(name, actions, width, 1, steps, note, precision=precision)
    return 1000 * (times[-1] - times[0]) / (steps - steps // 10)


@contextmanager
def timer_process(command):
    """A function from a request to the milliseconds that this process measures for it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, **pipes) as process:
        one_at_a_time = threading.Lock()

        def milliseconds(*request):
            with one_at_a_time:
                print(json.dumps(request), file=process.stdin, flush=True)
                return float(process.stdout.readline())

        yield milliseconds


def peer_timer(python, source):
    if not all(Path(source, f"{name}.py").is_file() for name in WITH_PEER):
        sys.exit(f"error: {source} lacks iql.py or td3bc.py. Set JAX_CORL to your clone's algos")
    return timer_process([python, HERE / "peer_steps.py", source])


def measure(name, actions, width, peer):
    """The median of each time, and of each round's own ratios."""
    timers = {c: partial(milliseconds, name, actions, width, *way) for c, way in MODES.items()}
    if width < 128:  # no product is rounded
        del timers["bfloat16_ms"]
    if name in WITH_PEER:
        timers["jax_corl_ms"] = partial(peer, name, width)
    # A multiple of 20, since td3bc's steps come in pairs between its ten reports.
    steps = {
        c: 20 * math.ceil(1000 * SECONDS_A_TURN / timer(100) / 20) for c, timer in timers.items()
    }
    rounds = pd.DataFrame(
        {c: timer(steps[c]) for c, timer in timers.items()} for _ in range(ROUNDS)
    )
    for own in ("compiled", "bfloat16"):
        if {"jax_corl_ms", f"{own}_ms"} <= timers.keys():
            rounds[f"{own}_lead"] = rounds["jax_corl_ms"] / rounds[f"{own}_ms"]
    row = {"agent": name, "actions": actions, "hidden": f"2x{width}", **rounds.median().round(3)}
    print(*row.values(), flush=True)
    return row


def main(peer_python, peer_source, folder):
    keep_freed_memory()
    if hasattr(os, "sched_setaffinity"):  # XLA uses all that it has, and cores differ in speed
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with job_conditions(), peer_timer(peer_python, peer_source) as peer:
        rows = [measure(*case, peer) for case in CASES]
    Path(folder).mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(Path(folder, "speed.csv"), index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
