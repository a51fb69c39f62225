"""The time and memory of `pessibench compare`, with every agent, on long and on wide logs.

python benchmarks/compare_scale.py OUT.csv
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

FEATURES, STEPS = 20, 10
#: Rows and actions.
LOGS = ((5000, 3), (5000, 30), (1_000_000, 3))


def write_log(path: Path, rows: int, actions: int) -> None:
    rng = np.random.default_rng(0)
    states, taken = rng.normal(size=(rows, FEATURES)).round(3), rng.integers(actions, size=rows)
    log = (
        pd.DataFrame(states).add_prefix("x").assign(episode=np.arange(rows) // STEPS, action=taken)
    )
    log.assign(reward=states[np.arange(rows), taken % FEATURES]).to_csv(path, index=False)


def measure(rows: int, actions: int) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        write_log(Path(folder, "log.csv"), rows, actions)
        program = [sys.executable, "-c", "from pessibench.suite.cli import main; main()"]
        command = [*program, "compare", "log.csv", "--workers", "0"]
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"compare failed on {rows} rows with {actions} actions")
    seconds, peak = round(usage.ru_utime + usage.ru_stime), round(usage.ru_maxrss / 1024)
    return {"rows": rows, "actions": actions, "cpu_seconds": seconds, "peak_mb": peak}


if __name__ == "__main__":
    measured = []
    for log in LOGS:
        measured.append(measure(*log))
        pd.DataFrame(measured).to_csv(sys.argv[1], index=False)
        print(measured[-1], flush=True)
