"""What a log of a million rows costs: to load, and to hold while many runs use it. Linux only.

Usage: python benchmarks/large_log.py
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil

from pessibench.envs import load_dataset

ROWS, STATES, ACTIONS = 1_000_000, 17, 6  # as in halfcheetah-medium-v2
EXPERIMENT = """
seeds = {seeds}
curves = false
agents = [{{name = "bc", steps = 300}}, {{name = "td3bc", steps = 300}}]
tasks = [{{data = "{file}", env = "halfcheetah-medium-v2", episodes = 1, max_episode_steps = 5}}]
"""


def write_log(path, rows, dtype=np.float32, next_observations=True):
    """Returns the size of its arrays, in MB."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((rows + 1, STATES), dtype=dtype)
    arrays = {
        "observations": states[:-1],
        "actions": rng.random((rows, ACTIONS), dtype=dtype),
        "rewards": rng.random(rows, dtype=dtype),
        "terminals": np.zeros(rows, dtype=bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    } | ({"next_observations": states[1:]} if next_observations else {})
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return sum(array.nbytes for array in arrays.values()) / 1e6


def load_cost(path):
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    data = load_dataset(path)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    held = sum(value.nbytes for value in vars(data).values() if isinstance(value, np.ndarray))
    return f"{seconds:.2f} s, peak {peak / 1e6:.0f} MB, for a Dataset of {held / 1e6:.0f} MB"


def peak_of_run(folder, file, seeds):
    """The summed proportional set size of the driver and all of Ray's processes, in MB."""
    (folder / "e.toml").write_text(EXPERIMENT.format(file=file, seeds=seeds))
    command = [Path(sys.executable).with_name("pessibench"), "run", "e.toml", "--workers", "2"]
    driver = psutil.Popen(
        [*command, "--out", f"{file}-{seeds}"], cwd=folder, stdout=subprocess.DEVNULL
    )
    peak = 0
    while driver.poll() is None:
        with suppress(psutil.Error):
            family = [driver, *driver.children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in family))
        time.sleep(0.5)
    assert driver.returncode == 0
    return peak / 1e6


def in_a_fresh_process(job, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(job, arguments)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for form in [(np.float64, True), (np.float32, False), (np.float32, True)]:
            size = in_a_fresh_process(write_log, folder / "large.hdf5", ROWS, *form)
            cost = in_a_fresh_process(load_cost, folder / "large.hdf5")
            print(f"{form[0].__name__}, next_observations {form[1]}, {size:.0f} MB: {cost}")
        write_log(folder / "small.hdf5", 1000)
        for file, seeds in [("small.hdf5", 24), ("large.hdf5", 24)]:
            print(f"{file}, {2 * seeds} runs: peak {peak_of_run(folder, file, seeds):.0f} MB")
