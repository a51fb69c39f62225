"""A stored run is reused only where it would be the same, and a cache fails no agent."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

from pessibench.algorithms import make_agent
from pessibench.algorithms.neural.execution import compiler
from pessibench.algorithms.neural.training.checkpoint import saving_constantly
from pessibench.envs import files, make_task
from pessibench.envs.files import StorageError, cached_file
from pessibench.suite.config.experiment_file import experiment_from
from pessibench.suite.execution.keys import RunKeys
from pessibench.suite.execution.pool import open_pool
from pessibench.suite.execution.runner import Runner, RunOptions
from pessibench.suite.execution.store import Store

METHOD = """
import pathlib, numpy as np
from pessibench.algorithms import Agent, register
from pessibench.envs.policy import TablePolicy

HERE = pathlib.Path(__file__).parent

@register("reader")
class Reader(Agent):
    def train(self, run):
        rows = np.eye(run.data.action_space.n)[[int(pathlib.Path(PLACE).read_text())]]
        return TablePolicy(rows.repeat(run.data.observation_space.n, axis=0))
"""


#: No file of the tests may spell it, since those count as the user's code.
NAME = "original"[::-1]


def run(folder, *agents, keys=None):
    """The first run's return, and how many runs were not found in the store."""
    tasks, computed = {"name": "garnet", "size": 50}, []
    document = {"seeds": 1, "curves": False, "agents": [*agents], "tasks": tasks}
    experiment = experiment_from(document, folder / "e.toml")

    def advance(runs, stored):
        computed.append(0 if stored else runs)

    with open_pool(0, None) as pool:
        parts = Store(folder / "out"), keys or RunKeys(pytest.fail), RunOptions("cpu")
        return Runner(experiment, pool, *parts, advance, print).run()[0]["return"], sum(computed)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes a project whose method reads its action from a file, and runs one from within it."""

    def run_in(folder, keys=None):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", [p for p in sys.path if not p.startswith(str(tmp_path))])
        sys.modules.pop("reader", None)
        return run(folder, {"name": "reader", "file": "code/reader.py"}, keys=keys)

    def make(place):
        (folder := tmp_path / NAME).joinpath("code").mkdir(parents=True)
        (folder / "code" / "reader.py").write_text(METHOD.replace("PLACE", place))
        (folder / "action.txt").write_text("0")
        return folder, run_in

    return make


@pytest.mark.parametrize("place", ["HERE.parent / 'action.txt'", "'action.txt'"])
@pytest.mark.slow
def test_a_moved_project_is_checked_where_it_now_is(project, place, tmp_path):
    first, run_in = project(place)
    earned, _ = run_in(first)
    copy = shutil.copytree(first, tmp_path / "elsewhere" / "copy")
    (first / "action.txt").write_text("1")
    assert run_in(copy, keys := RunKeys(pytest.fail)) == (earned, 0)
    assert {copy / "action.txt", copy / "code" / "reader.py"} <= keys.files_read().keys()
    (first / "action.txt").write_text("0")
    assert run_in(first.rename(tmp_path / "renamed")) == (earned, 0)
    (copy / "action.txt").write_text("1")
    edited, computed = run_in(copy)
    assert (edited != earned, computed) == (True, 1)


def test_a_copy_that_spells_out_the_old_place_is_checked_there_too(project, tmp_path):
    first, run_in = project(repr(str(tmp_path / NAME / "action.txt")))
    earned, _ = run_in(first)
    copy = shutil.copytree(first, tmp_path / "copy")
    assert run_in(copy) == (earned, 0)
    (first / "action.txt").write_text("1")
    assert run_in(copy)[0] != earned


def test_runs_with_and_without_a_compiler_are_stored_apart(tmp_path, monkeypatch):
    def computed(program):
        monkeypatch.setenv("CXX", program)
        return run(tmp_path, "basic-rl", {"name": "cql", "steps": 2})[1]

    # Such short runs are never compiled, so any program that succeeds can stand for a compiler.
    assert [*map(computed, ["no-such-compiler", "echo", "echo", "no-such-compiler"])] == [
        2,
        1,
        0,
        0,
    ]


@pytest.mark.slow
def test_nor_is_a_checkpoint_or_a_learnt_model_shared_between_them(tmp_path, monkeypatch):
    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", str(tmp_path))
    data = make_task("cartpole").dataset(size=60)
    for program in ("no-such-compiler", "echo", "echo"):
        monkeypatch.setenv("CXX", program)
        with saving_constantly():
            make_agent("mopo", steps=2).fit(data, checkpoints=tmp_path / "kept")
    # The agent and its model each have a checkpoint.
    assert [len([*tmp_path.glob(f"{n}/*.safetensors")]) for n in ("kept", "dynamics")] == [4, 2]


@pytest.mark.slow
def test_a_cache_that_cant_be_made_stops_the_command_and_ranks_nobody(call, monkeypatch):
    Path("taken").touch()
    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", "taken")
    agents = 'agents = ["fqi", {name = "morel", steps = 2}]'
    Path("e.toml").write_text(f'seeds = 1\n{agents}\ntasks = [{{name = "cartpole", size = 60}}]')
    status, _, error = call("run", "e.toml", "--workers", 0)
    assert (status, "Set PESSIBENCH_CACHE_DIR" in error) == (2, True)
    assert not Path("results/e/runs.csv").exists()


def no_room(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_cache_is_told_from_an_error_of_the_work_itself(tmp_path):
    with pytest.raises(StorageError, match=r"No space left.*PESSIBENCH_CACHE_DIR"):
        cached_file(tmp_path / "file", no_room).__enter__()
    with pytest.raises(FileNotFoundError):
        cached_file(tmp_path / "file", lambda _: Path("absent").read_text()).__enter__()


@pytest.mark.slow
def test_a_full_cache_never_changes_how_a_step_is_executed(tmp_path, monkeypatch):
    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PESSIBENCH_COMPILE", "always")
    monkeypatch.setenv("CXX", "echo")
    monkeypatch.setattr(compiler, "_compile", lambda graph, inputs, path: path.touch())
    monkeypatch.setattr(shutil, "copy", no_room)
    with pytest.raises(StorageError, match="PESSIBENCH_CACHE_DIR"):
        make_agent("bc", steps=1).fit(make_task("cartpole").dataset(size=30))


def test_a_read_only_cache_serves_what_it_has(tmp_path, monkeypatch):
    def read(name):
        with cached_file(tmp_path / name, lambda draft: draft.write_text("kept")) as path:
            return path.read_text()

    def refuse(lock):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(lock))

    read("old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root would ignore the folder's mode
    monkeypatch.setattr(files, "FileLock", refuse)
    assert read("old") == "kept"
    with pytest.raises(StorageError, match="Read-only"):
        read("new")
