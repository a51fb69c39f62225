"""Folders that lack the column `implementation`, or that set a hyperparameter which is now gone."""

import json
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest

from pessibench.suite import run
from pessibench.suite.storage.results import read_runs

EXPERIMENT = """
seeds = 1
curves = false
agents = [
    {name = "cql", tasks = "finite"},
    {name = "td3bc", tasks = "control", steps = 2, hidden = [4], ridge = 7.0},
]
tasks = [{name = "gridworld", size = 100}, {name = "pendulum", size = 50, episodes = 1}]
"""
DROPPED = "warning: td3bc: ridge=7.0 has no effect"


def edit_runs(folder, change):
    path = Path(folder, "runs.csv")
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False)


def make_older(folder):
    """Rewrite a folder as release 2.0 wrote it, when td3bc had `ridge`."""

    def older(runs):
        with_ridge = runs["params"].str.replace('"steps"', '"ridge": 7.0, "steps"')
        return runs.assign(params=with_ridge).drop(columns="implementation")

    edit_runs(folder, older)
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    manifest["experiment"]["agents"][1]["ridge"] = 7.0
    Path(folder, "manifest.json").write_text(json.dumps(manifest))
    for table in (*Path(folder).glob("leaderboard.*"), Path(folder, "table.tex")):
        table.unlink()


def test_an_older_folder_verifies_merges_and_resumes_with_one_warning_each(call):
    def succeeds_with_one_warning(*arguments):
        with warnings.catch_warnings(record=True, action="always") as python_warnings:
            status, out, err = call(*arguments)
        assert (status, err.count(DROPPED)) == (0, 1), out + err
        assert not [warning for warning in python_warnings if "ridge" in str(warning.message)]

    Path("e.toml").write_text(EXPERIMENT)
    succeeds_with_one_warning("run", "e.toml", "--workers", 0, "--out", "new")
    assert read_runs(Path("new"))["implementation"].tolist() == ["TabularCQL", "TD3BC"]
    make_older(shutil.copytree("new", "old"))
    succeeds_with_one_warning("verify", "old")
    succeeds_with_one_warning("hyperparameters", "old")
    succeeds_with_one_warning("merge", "old", "new", "--out", "both")
    succeeds_with_one_warning("run", "e.toml", "--workers", 0, "--out", "old")
    for folder in ("both", "old"):
        assert Path(folder, "runs.csv").read_text() == Path("new/runs.csv").read_text()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    run({"seeds": 1, "curves": False, "agents": "cql", "tasks": "chain"}, out=folder)
    return folder


@pytest.fixture
def folder(results, tmp_path):
    reports = shutil.ignore_patterns("leaderboard.*", "table.tex")
    return shutil.copytree(results, tmp_path / "copy", ignore=reports)


@pytest.mark.parametrize("made_with", [{}, {"cpu": "another"}], ids=str)
def test_a_wrong_implementation_fails_verify_and_merge(call, results, folder, made_with):
    edit_runs(folder, lambda runs: runs.assign(implementation="DiscreteCQL"))
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | made_with))
    status, out, _ = call("verify", folder)
    assert (status, "its implementation is DiscreteCQL, but" in out) == (1, True), out
    status, _, err = call("merge", folder, results, "--out", "both")
    assert (status, "implementation is DiscreteCQL in" in err) == (2, True)


def test_new_runs_are_ranked_beside_older_ones(folder, tmp_path):
    edit_runs(folder, lambda runs: runs.drop(columns="implementation"))
    experiment = {"seeds": 1, "curves": False, "agents": "bc", "tasks": "chain"}
    runs = run(experiment | {"beside": str(folder)}, out=tmp_path / "out").set_index("agent")
    assert (runs["implementation"] != "").to_dict() == {"bc": True, "cql": False}


def test_an_older_grid_over_a_hyperparameter_of_that_name_keeps_its_values(folder):
    edit_runs(
        folder, lambda runs: runs.assign(setting="implementation=fast", implementation="fast")
    )
    (row,) = read_runs(folder, whole=True).to_dict("records")
    assert (row["implementation"], row["setting_implementation"]) == ("", "fast")
