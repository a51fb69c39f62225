import gc
import sys
from functools import partial
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from cases import ROOT
from pessibench.algorithms.methods.adaptive import auto
from pessibench.algorithms.registry import AGENTS
from pessibench.envs.tasks.registry import TASKS
from pessibench.suite.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The problems are small, and on those threads only wait for each other.
torch.set_num_threads(1)
threadpool_limits(1)


def pytest_collection_finish():
    gc.freeze()  # or each full collection searches every imported library


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def private_data_folders(monkeypatch, tmp_path_factory):
    """No test reads the user's caches, or can reach D4RL's host."""
    root = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("D4RL_DATASET_DIR", str(root / "d4rl"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root / "minari"))
    monkeypatch.setenv("PESSIBENCH_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("PESSIBENCH_COMPILE", raising=False)
    monkeypatch.setenv("PESSIBENCH_D4RL_MIRROR", "unreachable:")


@pytest.fixture(autouse=True)
def private_registries(tmp_path_factory):
    """What a test registers is forgotten after it, with the users' files that it has imported."""
    committed = "examples", "submissions", "tests/released/v2_0"
    users = str(tmp_path_factory.getbasetemp()), *(str(ROOT / name) for name in committed)
    before = set(sys.modules)
    with patch.dict(AGENTS), patch.dict(TASKS), patch.object(sys, "path", sys.path.copy()):
        yield
    for name in sys.modules.keys() - before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(users):
            del sys.modules[name]


@pytest.fixture
def brief_delegates(monkeypatch):
    """Short training for the agents that `auto` delegates to, which no hyperparameter gives."""
    for name in ("DiscreteCQL", "TD3BC"):
        monkeypatch.setattr(auto, name, partial(getattr(auto, name), steps=6))


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    """The command, in this process: its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["pessibench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def publish(monkeypatch):
    """A function that puts a results folder in place of a benchmark's published runs."""
    from pessibench.suite.storage import benchmark

    def publish(folder, name="core"):
        monkeypatch.setitem(benchmark.PUBLISHED, name, folder)
        benchmark.published_runs.cache_clear()

    yield publish
    benchmark.published_runs.cache_clear()
