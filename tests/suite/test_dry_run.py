"""The estimate of `--dry-run`, on a clock that only pretended training moves."""

from types import SimpleNamespace

import pytest

from pessibench.algorithms import Agent
from pessibench.suite.commands import dry_run

EXPERIMENT = """
seeds = 5
agents = [{ name = "cql", steps = 1_000_000 }, { name = "bcq", steps = 2_000_000 }]
tasks = [{ name = "gridworld", size = 200 }]
"""


@pytest.fixture
def clock(monkeypatch, tmp_path):
    (tmp_path / "e.toml").write_text(EXPERIMENT)
    clock = SimpleNamespace(now=0.0, step_seconds=0.0, fails_on=None)

    def fit_many(agent, datasets, **_):
        if agent.name == clock.fails_on:
            raise KeyboardInterrupt
        clock.now += 0.1 + len(datasets) * agent.steps * clock.step_seconds

    monkeypatch.setattr(Agent, "fit_many", fit_many)
    monkeypatch.setattr(dry_run, "perf_counter", lambda: clock.now)
    return clock


@pytest.mark.parametrize("step_seconds", [0.0864, 8.64])
def test_the_estimate_is_the_whole_runs_time_and_takes_few_steps(call, clock, step_seconds):
    clock.step_seconds = step_seconds
    out = call("run", "e.toml", "--dry-run")[1]
    days = 5 * 1_000_000 * step_seconds / 86_400
    assert f"  cql: {days:,.0f} days\n  bcq: {2 * days:,.0f} days\n" in out
    assert f"one worker about {3 * days:,.0f} days" in out
    assert clock.now < 2 * max(7 * step_seconds, 4)


def test_an_agents_estimate_is_shown_before_the_next_is_timed(call, clock):
    clock.step_seconds, clock.fails_on = 0.0864, "bcq"
    assert "  cql: 5 days\n" in call("run", "e.toml", "--dry-run")[1]
