"""`verify` passes what was really run, and names each way of improving on it by hand."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cases import ROOT
from pessibench.suite import run
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.reporting.report import report
from pessibench.suite.storage.benchmark import PUBLISHED
from pessibench.suite.storage.results import read_runs
from pessibench.suite.study import study_named
from pessibench.suite.verification.recomputing import Recomputed, disagreements, recomputed, sample

EXPERIMENT = {
    "seeds": 3,
    "curves": False,
    "agents": ["pevi", {"name": "fqi", "tasks": "finite"}],
    "tasks": [
        {"name": "gridworld", "size": [100, 400], "expert_share": 1 / 3},
        {"name": "random-mdp", "instance": "seed", "size": 200},
    ],
}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    run(EXPERIMENT, out=(folder := tmp_path_factory.mktemp("honest")))
    return folder


@pytest.fixture
def folder(honest, tmp_path):
    """A copy, with no tables that would give an edit away."""
    (copy := tmp_path / "copy").mkdir()
    for name in ("runs.csv", "manifest.json"):
        shutil.copy(honest / name, copy)
    return copy


def edit(path, change):
    table = pd.read_csv(path, keep_default_na=False)
    change(table).to_csv(path, index=False)


def of_fqi(table, **columns):
    return pd.concat(
        [table.query("agent != 'fqi'"), table.query("agent == 'fqi'").assign(**columns)]
    )


def test_an_honest_folder_agrees_and_is_left_as_it_was(call, honest):
    before = {path: path.read_bytes() for path in honest.rglob("*") if path.is_file()}
    status, out, _ = call("verify", honest)
    assert (status, "Recomputed 18 of 18 runs, from 2 agents" in out) == (0, True)
    assert before == {path: path.read_bytes() for path in honest.rglob("*") if path.is_file()}


def test_scores_that_are_raised_with_their_returns_fail_though_the_tables_follow(call, folder):
    def raised(table):
        slopes = (table["score"] - table["behavior_score"]) / (
            table["return"] - table["behavior_return"]
        )
        return of_fqi(table, score=table["score"] + 2, **{"return": table["return"] + 2 / slopes})

    edit(folder / "runs.csv", raised)
    report(folder)
    status, out, _ = call("verify", folder, "--runs", 1)
    assert status == 1
    assert [line.split()[1] for line in out.splitlines() if "but recomputed" in line] == ["fqi"]
    assert "don't follow" not in out


FORGERIES = {
    "1 scores don't follow from their returns, such as fqi on gridworld": lambda t: t.assign(
        score=[140, *t["score"][1:]]
    ),
    "2 of its runs are missing, such as size 100": lambda t: t.query("seed != 1"),
    "1 of its runs are missing": lambda t: t[1:],
    "fqi has no runs on random-mdp": lambda t: t[(t["agent"] != "fqi") | (t["size"] != 200)],
    "are not asked for": lambda t: t.assign(seed=t["seed"].replace(2, 7)),
    "params differ": lambda t: t.assign(params=['{"prior": "floor"}', *t["params"][1:]]),
    "it is skipped, but recomputed it is ok": lambda t: t.assign(
        status=["skipped", *t["status"][1:]]
    ),
}


@pytest.mark.parametrize("told", FORGERIES)
def test_a_forgery_is_named_even_by_the_smallest_sample(call, folder, told):
    edit(folder / "runs.csv", FORGERIES[told])
    status, out, _ = call("verify", folder, "--runs", 1, "--seed", 0)
    assert (status, told in out) == (1, True), out


@pytest.mark.parametrize("name", ["leaderboard.csv", "leaderboard.md", "table.tex"])
def test_an_edited_table_fails(call, honest, tmp_path, name):
    folder = shutil.copytree(honest, tmp_path / "copy")
    if name.endswith(".csv"):
        edit(folder / name, lambda table: table.assign(mean=table["mean"] + 1))
    else:
        (folder / name).write_text((folder / name).read_text().replace("pevi", "mine"))
    status, out, _ = call("verify", folder, "--runs", 1)
    assert (status, f"differs: {name}, line" in out) == (1, True)


def test_a_merged_folder_is_held_to_each_of_its_parts(call, tmp_path):
    for name in ("pevi", "fqi"):
        run(EXPERIMENT, out=tmp_path / name, agents=[name], tasks=["gridworld"], seeds=len(name))
    call("merge", "pevi", "fqi", "--out", "both")
    assert call("verify", "both", "--runs", 1)[0] == 0
    edit(tmp_path / "both" / "runs.csv", lambda table: table.query("seed < 3"))
    assert (
        "pevi on gridworld-v1: 2 of its runs are missing" in call("verify", "both", "--runs", 1)[1]
    )


def test_a_folders_own_code_runs_only_when_asked(call, folder):
    source = (ROOT / "examples" / "count_penalty.py").read_text("utf-8")
    (folder / "theirs.py").write_text(source + '\nopen("ran", "w").close()\n', "utf-8")
    (folder / "experiment.toml").write_text(
        'agents = { name = "count-penalty", file = "theirs.py" }\ntasks = "gridworld"'
    )
    edit(folder / "runs.csv", lambda table: of_fqi(table, method="count-penalty"))
    status, _, err = call("verify", folder, "--runs", 1)
    assert (status, "fqi can't be recomputed" in err) == (2, True)
    assert not (folder.parent / "ran").exists()
    assert call("verify", folder, "--run-code")[0] == 1  # those runs were fqi's
    assert (folder.parent / "ran").exists()


def test_a_task_that_names_code_is_not_built(call, folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["experiment"]["tasks"][0]["env"] = "no_such_module:Env-v0"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    status, _, err = call("verify", folder, "--runs", 1)
    assert (status, "gridworld-v1 can't be recomputed" in err) == (2, True)


def test_runs_that_amplify_rounding_may_scatter_but_not_rise():
    noise = np.random.default_rng(0).normal(0, 5, 10)
    assert not [*disagreements([Recomputed("a", "", x, True) for x in noise])]
    assert len([*disagreements([Recomputed("a", "", x + 20, True) for x in noise])]) == 1
    assert len([*disagreements([Recomputed("a", "", x, False) for x in (0, 0.4, -0.6)])]) == 1


def test_every_run_can_be_drawn_and_agents_share_their_cells(honest):
    runs, drawn = pd.read_csv(honest / "runs.csv"), set()
    for seed in range(40):
        chosen = sample(runs, 2, np.random.default_rng(seed))
        assert (len(chosen), chosen["data_hash"].nunique()) == (4, 2)
        drawn |= {*chosen.index}
    assert drawn == {*runs.index}


def test_a_studys_edited_rows_fail(call, tmp_path):
    folder = shutil.copytree(ROOT / "results" / "ranges", tmp_path / "copy")
    assert call("verify", folder, "--seed", 0)[0] == 0
    numbers = study_named("ranges").numbers
    edit(folder / "study_ranges.csv", lambda t: t.assign(**dict.fromkeys(numbers, 1000)))
    status, out, _ = call("verify", folder, "--seed", 0)
    assert (status, "the study ranges at" in out) == (1, True)


def test_a_run_is_not_judged_if_the_last_bits_of_its_features_move_its_score():
    """On seed 104 the backups never settle, and two CPUs gave scores far apart."""
    cells = "task == 'linear-mdp' and size == 64 and behavior == 'medium' and seed in (103, 104)"
    runs = read_runs(PUBLISHED, whole=True).query(f"{cells} and agent == 'pevi'")
    entries = {task.label: task for task in load_experiment("core").tasks}
    (fault,) = disagreements([*recomputed(runs.assign(score=500), entries, {})])
    assert "seed 103" in fault
