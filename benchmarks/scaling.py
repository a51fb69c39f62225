"""Does a run's cost grow linearly with its rows, seeds and cells? Linux only.

Usage: python benchmarks/scaling.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

#: Label, seeds, agents, task.
RUNS = [
    (f"{rows:,} rows", 5, '"bcp", "pevi"', f'name = "icu-sepsis", size = {rows}')
    for rows in (100_000, 1_000_000)
]
RUNS += [(f"{seeds} seeds", seeds, '"bcp", "cql"', 'name = "gridworld"') for seeds in (8, 80)]
# The cheapest of runs, so that the driver's share is as large as it can be.
RUNS += [
    (
        f"{100 * seeds:,} cells",
        seeds,
        ", ".join(f'{{name = "spibb", label = "n{k}", min_count = {k}}}' for k in range(1, 11)),
        f'name = "random-mdp", states = 4, size = {list(range(20, 120, 10))}',
    )
    for seeds in (100, 1000)
]


def cost(folder, seeds, agents, task):
    """Wall seconds, and the peak megabytes of the largest process."""
    file = folder / "scaling.toml"
    file.write_text(f"seeds = {seeds}\ncurves = false\nagents = [{agents}]\ntasks = [{{{task}}}]")
    command = [Path(sys.executable).with_name("pessibench"), "run", file, "--workers", "2"]
    began = time.perf_counter()
    driver = subprocess.Popen([*command, "--out", folder / "out"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(driver.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1000


if __name__ == "__main__":
    for label, *experiment in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            seconds, megabytes = cost(Path(folder), *experiment)
        print(f"{label}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)
