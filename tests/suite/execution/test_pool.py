"""What the pool does to, and asks of, the machine."""

import os
import subprocess
import sys

import pytest

from pessibench.envs import InputError
from pessibench.suite import run
from pessibench.suite.execution import conditions
from pessibench.suite.execution.pool import open_pool


def test_a_callers_allocator_is_left_alone(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(conditions, "platform", None)
    monkeypatch.setattr(conditions, "keep_freed_memory", lambda: asked.append(1))
    runs = run({"seeds": 1, "agents": "fqi", "tasks": "chain"}, out=tmp_path)
    assert (runs["status"].tolist(), asked) == (["ok"], [])


def test_workers_are_refused_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="WSL"), open_pool(2, None):
        pass


def test_a_cluster_with_another_version_is_explained(monkeypatch):
    def init(**_):
        raise RuntimeError("Version mismatch: The cluster was started with Ray: 2.9.0")

    monkeypatch.setitem(sys.modules, "ray", type("Ray", (), {"init": init}))
    message = r"(?s)2\.9\.0.*same versions of Ray"
    with pytest.raises(InputError, match=message), open_pool(None, "127.0.0.1:1"):
        pass


def test_a_job_that_is_always_killed_for_memory_is_given_up():
    """With this threshold, Ray takes the machine to be out of memory all the time."""
    program = """
import time
from pessibench.suite.execution.pool import open_pool
with open_pool(1, None) as pool:
    pool.result(pool.submit(time.sleep, 100))
"""
    short = os.environ | {"RAY_memory_usage_threshold": "0.0001"}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=short, capture_output=True, text=True, timeout=300)
    assert "JobLost: its worker ran out of memory" in done.stderr
