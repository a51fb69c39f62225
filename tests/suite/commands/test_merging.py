"""Slices of an experiment, joined, are the experiment."""

import shutil

import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms import load_policy
from pessibench.suite import run

EXPERIMENT = {
    "seeds": 2,
    "protocols": False,
    "agents": ["bcp", {"name": "pevi", "grid": {"beta": [0.5, 2.0]}}],
    "tasks": {"name": "gridworld", "size": 100},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("slices")
    for name, agents in [("whole", None), ("a", ["bcp"]), ("b", ["pevi"])]:
        run(EXPERIMENT, out=root / name, agents=agents, save_policies=True)
    return root


@pytest.fixture
def slices(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    return tmp_path


def edit(path, column, value):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table.loc[0, column] = value
    table.to_csv(path, index=False)


def test_slices_give_the_tables_of_the_whole_even_if_they_overlap_or_failed(slices, call):
    shutil.copytree("a", "failed")
    edit("failed/runs.csv", "status", "failed")
    assert call("merge", "failed", "b", "a", "a", "--out", "joined")[0] == 0
    for name in ("runs.csv", "curves.csv", "leaderboard.csv"):
        assert (slices / "joined" / name).read_text() == (slices / "whole" / name).read_text()
    runs = pd.read_csv("joined/runs.csv")
    assert len(pd.read_csv("joined/timings.csv")) == len(runs) == 6
    assert all(load_policy(slices / "joined" / name).probs([0]).size == 4 for name in runs.policy)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("return", "0.123", "return is 0.123 in a, but"),
        ("params", '{"lam": 1}', "agent bcp: params is"),
        ("gamma", "0.5", "gamma is 0.5 in a"),
        ("policy", "../whole/runs.csv", "names a policy that isn't there"),
    ],
)
def test_folders_that_contradict_each_other_are_refused(column, value, message, slices, call):
    edit("a/runs.csv", column, value)
    status, _, error = call("merge", "a", "whole", "--out", "joined")
    assert (status, message in error, (slices / "joined").exists()) == (2, True, False)


def test_one_label_for_two_tasks_is_refused(slices, call):
    manifest = slices / "b" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"gamma"', '"slip": 0.5, "gamma"'))
    status, _, error = call("merge", "a", "b", "--out", "joined")
    assert (status, "'slip': 0.5" in error) == (2, True)


def test_a_folder_from_1_0_can_be_joined_into_one_of_the_inputs(slices, call):
    old = ROOT / "tests" / "released" / "v1_0" / "results"
    assert call("merge", str(old), "b", "--out", "b")[0] == 0
    assert len(pd.read_csv("b/runs.csv")) == len(pd.read_csv(old / "runs.csv")) + 4
