"""Experiments run in this process, with agents that misbehave on purpose."""

import json

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box

from cases import real_data
from pessibench.algorithms import Agent, register
from pessibench.algorithms.policies import GreedyPolicy
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import InputError, make_task
from pessibench.suite import commands
from pessibench.suite.experiment import load_experiment

GRID = 'seeds = 3\ntasks = [{name = "gridworld", size = [200, 400]}]\n'
TRAINED = []


class Flat(Agent):
    """Every Q is `value`."""

    value: float = 0.0
    fails_on: int | None = None

    def train(self, run):
        if run.seed == self.fails_on:
            raise RuntimeError("out of\nluck")
        TRAINED.append(run.seed)

        def q(observations):
            return np.full((len(observations), run.data.action_space.n), self.value)

        return GreedyPolicy(run.data.observation_space, q, q)


class Picky(Flat):
    observation_spaces = (Box,)


@pytest.fixture
def run(tmp_path):
    register("flat")(Flat)
    register("picky")(Picky)
    TRAINED.clear()

    def run(text, status=0):
        (tmp_path / "e.toml").write_text(text)
        experiment = load_experiment(str(tmp_path / "e.toml"))
        assert commands.run(experiment, tmp_path / "out", 0, None, "cpu") == status
        return pd.read_csv(tmp_path / "out" / "runs.csv")

    yield run
    del AGENTS["flat"], AGENTS["picky"]


def test_runs_hold_what_the_task_measures(run, tmp_path):
    runs = run(GRID + 'agents = ["flat", "pevi"]')
    assert len(runs) == 12
    assert runs.query("agent == 'flat'")["score"].tolist() == pytest.approx([0] * 6, abs=1e-6)
    assert (runs.groupby(["size", "seed"])["data_hash"].nunique() == 1).all()
    task = make_task("gridworld")
    data = task.dataset(size=400, seed=2)
    policy = AGENTS["pevi"]().fit(data, gamma=task.gamma, seed=2)
    row = runs.iloc[-1]
    assert (row["task"], row["data_hash"]) == ("gridworld-v1", data.content_hash)
    assert row["true_value"] == pytest.approx(task.evaluate(policy).true_value)
    assert row["value_estimate"] == pytest.approx(policy.value_estimate)
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["experiment"]["seeds"]) == (1, 3)


def test_only_new_work_is_computed(run):
    first = run(GRID + 'agents = ["flat"]')
    TRAINED.clear()
    assert run(GRID + 'agents = ["flat"]').equals(first)
    run(GRID.replace("3", "4") + 'agents = ["flat"]')
    assert TRAINED == [3, 3]
    run(GRID + 'agents = [{name = "flat", value = 1.0}]')
    assert len(TRAINED) == 8


def test_troubled_runs_are_recorded_and_counted(run, tmp_path):
    agents = """agents = [
        {name = "flat", label = "unlucky", fails_on = 1},
        {name = "flat", label = "runaway", value = 1e6},
        {name = "flat", label = "broken", value = nan},
        "picky",
    ]"""
    runs = run(GRID + agents, status=1).query("size == 200").set_index("agent")
    assert runs.loc["unlucky", "status"].tolist() == ["ok", "failed", "ok"]
    assert runs.loc["unlucky", "message"].iloc[1] == "RuntimeError: out of luck"
    assert set(runs.loc[["runaway", "broken"], "status"]) == {"diverged"}
    assert set(runs.loc["picky", "message"]) == {
        "picky needs Box observations, but these are Discrete"
    }
    board = pd.read_csv(tmp_path / "out" / "leaderboard.csv").set_index("agent")
    assert board["failed"].to_dict() == {"unlucky": 2, "runaway": 6, "broken": 6}


def test_a_damaged_stored_run_is_named(run, tmp_path):
    run(GRID + 'agents = ["flat"]')
    next((tmp_path / "out" / ".cells").glob("*.json")).write_text('{"outc')
    with pytest.raises(InputError, match=r"\.json is damaged"):
        run(GRID + 'agents = ["flat"]')


def test_a_users_log_gets_raw_returns_and_an_edit_is_never_answered_from_the_store(run, tmp_path):
    data = make_task("cartpole").dataset(size=200)
    names = ["observations", "actions", "rewards", "terminals", "next_observations"]
    arrays = {name: getattr(data, name).copy() for name in names}
    text = 'seeds = 1\nagents = ["flat"]\ntasks = [{data = "log.npz", env = "CartPole-v1"}]'
    np.savez(tmp_path / "log.npz", **arrays)
    before = run(text).iloc[0]
    assert 10 < before["return"] < 40
    assert np.isnan(before["score"])
    arrays["rewards"][7] = 0.5
    np.savez(tmp_path / "log.npz", **arrays)
    assert run(text).iloc[0]["data_hash"] != before["data_hash"]
    assert TRAINED == [0, 0]


@pytest.mark.parametrize(
    ("file", "peer_bcq"),
    [("cartpole_v1.1.0.h5", [150, 108, 101]), ("cartpole_random_v1.1.0.h5", [98, 65, 45])],
)
def test_the_rivals_hold_their_own_on_real_cartpole_logs(run, file, peer_bcq):
    path = json.dumps(str(real_data(f"classic/{file}")))
    task = f'tasks = [{{data = {path}, env = "CartPole-v1", max_episode_steps = 200}}]'
    returns = run(f'seeds = 3\nagents = ["cql", "bcq"]\n{task}').groupby("agent")["return"].mean()
    assert returns["cql"] >= 190
    assert returns["bcq"] >= np.mean(peer_bcq)
