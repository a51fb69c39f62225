"""The time and memory of `pessibench compare`, on long and on wide logs.

python benchmarks/compare_scale.py OUT.csv
"""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

FEATURES, STEPS = 20, 10
QUICK = "fqi,pevi"
#: The kind of features, the rows, the actions, and the agents, which by default are all.
LOGS = (
    ("numbers", 5000, 3, ""),
    ("labels", 1_000_000, 3, QUICK),
    ("numbers", 1_000_000, 3, QUICK),
    ("many labels", 200_000, 3, QUICK),
)


def write_log(path: Path, kind: str, rows: int, actions: int) -> None:
    rng = np.random.default_rng(0)
    states, taken = rng.normal(size=(rows, FEATURES)).round(3), rng.integers(actions, size=rows)
    rewards = states[np.arange(rows), taken % FEATURES]
    if kind != "numbers":
        columns, categories = (2, 5) if kind == "labels" else (10, 450)
        states = np.char.add("c", rng.integers(categories, size=(rows, columns)).astype(str))
    log = pd.DataFrame(states).add_prefix("x").assign(episode=np.arange(rows) // STEPS)
    log.assign(action=taken, reward=rewards).to_csv(path, index=False)


def measure(kind: str, rows: int, actions: int, agents: str) -> dict[str, object]:
    with TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_log, Path(folder, "log.csv"), kind, rows, actions).result()
        program = [sys.executable, "-c", "from pessibench.suite.cli import main; main()"]
        command = [*program, "compare", "log.csv", "--workers", "0"]
        command += ["--agents", agents] if agents else []
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"compare failed on {rows} rows with {actions} actions")
    seconds, peak = round(usage.ru_utime + usage.ru_stime), round(usage.ru_maxrss / 1024)
    log = {"features": kind, "rows": rows, "actions": actions, "agents": agents or "all"}
    return log | {"cpu_seconds": seconds, "peak_mb": peak}


if __name__ == "__main__":
    measured = []
    for log in LOGS:
        measured.append(measure(*log))
        pd.DataFrame(measured).to_csv(sys.argv[1], index=False)
        print(measured[-1], flush=True)
