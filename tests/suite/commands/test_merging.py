"""Slices of an experiment, joined, are the experiment."""

import json
import shutil
import sys
from pathlib import Path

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
    for name in ("runs.csv", "curves.csv"):
        assert (slices / "joined" / name).read_text() == (slices / "whole" / name).read_text()
    boards = (pd.read_csv(f"{folder}/leaderboard.csv") for folder in ("joined", "whole"))
    pd.testing.assert_frame_equal(*(board.drop(columns="train_seconds") for board in boards))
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


def test_folders_from_1_0_can_be_joined_into_one_of_the_inputs(call):
    old = ROOT / "tests" / "released" / "v1_0" / "results"
    runs = pd.read_csv(shutil.copytree(old, Path("part")) / "runs.csv", dtype=str)
    runs[runs["seed"] == "3"].to_csv("part/runs.csv", index=False)
    assert call("merge", old, "part", "--out", "part")[0] == 0
    assert len(pd.read_csv("part/runs.csv")) == len(runs)


def test_different_code_is_kept_apart_and_the_same_code_elsewhere_is_not(call, tmp_path):
    method = (ROOT / "examples/count_penalty.py").read_text("utf-8")
    method += "\nfrom pathlib import Path\n\nPath(__file__).with_suffix('.json').read_text()\n"
    for seed, (name, settings) in enumerate([("here", "1"), ("there", "1"), ("edited", "2")]):
        (folder := tmp_path / name).mkdir()
        (folder / "mine.py").write_text(method, "utf-8")
        (folder / "mine.json").write_text(settings)
        agent = {"name": "count-penalty", "file": str(folder / "mine.py")}
        run({"seeds": 1, "first_seed": seed, "agents": agent, "tasks": "chain"}, out=f"{name}/out")
        sys.path.remove(str(folder))
        del sys.modules["mine"]
    assert call("merge", "here/out", "there/out", "--out", "both")[0] == 0
    assert str(tmp_path) not in json.dumps(
        json.loads(Path("both/manifest.json").read_text())["code"]
    )
    status, _, err = call("merge", "both", "edited/out", "--out", "all")
    assert (status, "count-penalty was different code" in err, "mine.json" in err) == (
        2,
        True,
        True,
    )
    status, _, err = call("merge", "both", ROOT / "tests/released/v1_1/results", "--out", "all")
    assert (status, "pessibench was different code" in err) == (2, True)
