"""Measure the time and memory of each command and Python entry point, on two inputs. Linux only.

Usage: python benchmarks/waits.py FOLDER [TEXT…], which updates FOLDER/waits.csv, for the jobs whose
name contains any TEXT, or for all. Every job starts with an empty cache, as a new user's does.
"""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
PESSIBENCH = Path(sys.executable).with_name("pessibench")
DECLARED = "--settings-tried", "1", "--tuned-on", "no data"
AS_FAST_AS_IQL = """
from pessibench.algorithms import register
from pessibench.algorithms.methods.policy_constraint.iql import ContinuousIQL

@register("own-iql")
class OwnIQL(ContinuousIQL):
    "IQL under another name."
"""
# These runs are as cheap as possible, so that the driver's overhead dominates.
TINY = f'{{name = "random-mdp", states = 4, size = {list(range(20, 120, 10))}}}'
CHEAP = ", ".join(f'{{name = "spibb", label = "n{k}", min_count = {k}}}' for k in range(1, 11))

# 256 features: a block of 128 random Fourier features for each of two actions.
FEATURES = """
import numpy as np

WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (10, 128))

def phi(observations, actions):
    blocks = np.zeros((len(actions), 2, 128))
    blocks[np.arange(len(actions)), actions] = np.cos(observations @ WEIGHTS + np.arange(128))
    return blocks.reshape(-1, 256)
"""


def experiment(folder, seeds, agents, task):
    """Write an experiment file, and return the command that run it."""
    text = f"seeds = {seeds}\ncurves = false\nagents = [{agents}]\ntasks = [{task}]"
    Path(folder, "e.toml").write_text(text)
    return [PESSIBENCH, "run", "e.toml", "--workers", "2"]


def own_features(folder, size, agent):
    """Write an experiment on continuous observations with `FEATURES`, to run in one process."""
    Path(folder, "mine.py").write_text(FEATURES)
    task = 'name = "random-mdp", actions = 2, observations = "vector", features = "mine.py:phi"'
    return [*experiment(folder, 1, agent, f"{{{task}, size = {size}}}")[:-1], "0"]


def csv_log(folder, rows, *options):
    """Write a CSV log, and return the command that compare agents on it.

    It has observations of 20 dimensions, three actions, and episodes of ten steps.
    """
    rng, index = np.random.default_rng(0), np.arange(rows)
    states, actions = rng.normal(size=(rows, 20)).round(3), rng.integers(3, size=rows)
    table = pd.DataFrame(states).add_prefix("x").assign(episode=index // 10, action=actions)
    table.assign(reward=states[index, actions]).to_csv(Path(folder, "log.csv"), index=False)
    return [PESSIBENCH, "compare", "log.csv", "--workers", "0", *options]


def command(_, *arguments):
    """A command that needs no input of its own."""
    return [PESSIBENCH, *arguments]


def fit(_, agent, task, size):
    """A Python program that collects a dataset, and fits an agent at its defaults."""
    program = f"""
from pessibench.algorithms import make_agent
from pessibench.envs import make_task

make_agent({agent!r}).fit(make_task({task!r}).dataset(size={size}, behavior="medium"))
"""
    return [sys.executable, "-c", program]


def on_results(folder, verb, name):
    """Copy a committed results folder, and return the command that reads it."""
    shutil.copytree(ROOT / "results" / name, Path(folder, name))
    return [PESSIBENCH, verb, name]


def deep_submission(folder):
    """Write a method that is as fast as `iql`, and return the command that submits it."""
    Path(folder, "own_iql.py").write_text(AS_FAST_AS_IQL)
    return [PESSIBENCH, "submit", "own_iql.py", "--track", "deep", *DECLARED]


def make(folder, target):
    """Copy the committed files, and return the command that makes a target among them."""
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return ["make", target, f"BIN={PESSIBENCH.parent}", "INSTALLED="]


EXAMPLE, SEPSIS = ROOT / "examples" / "count_penalty.py", '{name = "icu-sepsis", size = 1_000_000}'
JOBS = {
    "`--help`": (command, "--help"),
    "`list`": (command, "list"),
    "`check`: a tabular method": (command, "check", EXAMPLE),
    "`check`: a neural method": (command, "check", ROOT / "examples" / "ensemble.py"),
    "`fit`: `bcp` on 1,000 transitions of `gridworld`": (fit, "bcp", "gridworld", 1000),
    "`fit`: `bcp` on a million of `icu-sepsis`": (fit, "bcp", "icu-sepsis", 10**6),
    "`fit`: `cql` on 10,000 of `cartpole`": (fit, "cql", "cartpole", 10**4),
    **{
        f"`fit`: `{agent}` on 10,000 of `lqr`": (fit, agent, "lqr", 10**4)
        for agent in ("iql", "cql", "combo")
    },
    "`run smoke`": (command, "run", "smoke"),
    "`run`: two agents and five seeds on a million of `icu-sepsis`": (
        *(experiment, 5, '"bcp", "pevi"', SEPSIS),
    ),
    "`run`: 10,000 runs": (experiment, 100, CHEAP, TINY),
    "`run`: 100,000 runs": (experiment, 1000, CHEAP, TINY),
    "`run`: `pevi` on a million transitions with 256 features of your own": (
        *(own_features, 10**6, '"pevi"'),
    ),
    "`compare`: 5,000 transitions with 20-dimensional observations": (csv_log, 5000),
    "`compare`: a million of them, with `fqi` and `pevi`": (csv_log, 10**6, "--agents", "fqi,pevi"),
    "`report`: `networks`": (on_results, "report", "networks"),
    "`report`: `core`": (on_results, "report", "core"),
    "`submit --track tables`": (command, "submit", EXAMPLE, "--track", "tables", *DECLARED),
    "`submit --track deep`, for a method as fast as `iql`": (deep_submission,),
    "`verify`: `difficulties`": (on_results, "verify", "difficulties"),
    "`verify`: `core`": (on_results, "verify", "core"),
    "`make figures`": (make, "figures"),
    "`make site`": (make, "site"),
}


def measure(write, *arguments):
    """A job's wall-clock time, and the peak memory of its largest process."""
    with TemporaryDirectory() as folder, TemporaryDirectory() as cache:
        # It is written in another process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            words = writer.submit(write, folder, *arguments).result()
        environment, began = os.environ | {"PESSIBENCH_CACHE_DIR": cache}, time.time()
        child = subprocess.Popen(words, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, words
        return {"seconds": round(time.time() - began, 1), "megabytes": usage.ru_maxrss // 1000}


def main(folder, *texts):
    path = Path(folder, "waits.csv")
    rows = pd.read_csv(path, index_col="job").to_dict("index") if path.exists() else {}
    for name, job in JOBS.items():
        if any(text in name for text in texts or [""]):
            rows[name] = measure(*job)
            print(name, *rows[name].values(), flush=True)
            table = pd.DataFrame({"job": job, **rows[job]} for job in JOBS if job in rows)
            table.to_csv(path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
