"""Do the costs of `run` and `compare` grow linearly with rows, seeds and cells? Linux only.

Usage: python benchmarks/scaling.py
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

# The cheapest of runs, so that the driver's share is as large as it can be.
TINY = f'{{name = "random-mdp", states = 4, size = {list(range(20, 120, 10))}}}'
CHEAP = ", ".join(f'{{name = "spibb", label = "n{k}", min_count = {k}}}' for k in range(1, 11))


def experiment(folder, seeds, agents, task):
    text = f"seeds = {seeds}\ncurves = false\nagents = [{agents}]\ntasks = [{task}]"
    Path(folder, "e.toml").write_text(text)
    return ["run", "e.toml", "--workers", "2"]


def log(folder, rows, *options):
    """20 numbers a state, three actions, and episodes of ten steps."""
    rng, each = np.random.default_rng(0), np.arange(rows)
    states, taken = rng.normal(size=(rows, 20)).round(3), rng.integers(3, size=rows)
    table = pd.DataFrame(states).add_prefix("x").assign(episode=each // 10, action=taken)
    table.assign(reward=states[each, taken]).to_csv(Path(folder, "log.csv"), index=False)
    return ["compare", "log.csv", "--workers", "0", *options]


JOBS = [
    *(
        (experiment, 5, '"bcp", "pevi"', f'{{name = "icu-sepsis", size = {n}}}')
        for n in (10**5, 10**6)
    ),
    *((experiment, seeds, '"bcp", "cql"', '"gridworld"') for seeds in (8, 80)),
    *((experiment, seeds, CHEAP, TINY) for seeds in (100, 1000)),
    (log, 5000),
    (log, 10**6, "--agents", "fqi,pevi"),
]

if __name__ == "__main__":
    for write, *job in JOBS:
        # It is written in another process, since a child's peak memory starts from its parent's.
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
            command = [Path(sys.executable).with_name("pessibench")]
            command += writer.submit(write, folder, *job).result()
            began, child = (
                time.time(),
                subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL),
            )
            _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        print(
            f"{job!s:.70}: {time.time() - began:.0f} s, {usage.ru_maxrss / 1000:.0f} MB", flush=True
        )
