"""`verify` passes what was really run, and names each way of improving on it by hand."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms.provenance.fingerprint import source_digest
from pessibench.suite import run
from pessibench.suite.commands import origin
from pessibench.suite.reporting.report import report
from pessibench.suite.study import study_named
from pessibench.suite.verification.findings import Findings, judge
from pessibench.suite.verification.origins import Match
from pessibench.suite.verification.recomputing import Recomputed, sample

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


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def raised(table, points):
    """With their returns, so that only training again can show it."""
    slopes = (table["score"] - table["behavior_score"]) / (
        table["return"] - table["behavior_return"]
    )
    for form in ("", "greedy_", "sampled_"):
        for unit, step in (("score", points), ("return", points / slopes)):
            table[form + unit] = pd.to_numeric(table[form + unit]) + step
    return table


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
    edit(folder / "runs.csv", lambda table: raised(table, 2 * (table["agent"] == "fqi")))
    report(folder)
    status, out, _ = call("verify", folder, "--runs", 1)
    assert status == 1
    assert [line.split()[1] for line in out.splitlines() if "but recomputed" in line] == ["fqi"]
    assert "don't follow" not in out


OTHER_CPU = {"cpu": "another (NEON)"}
OTHER_CODE = {"code": {"pessibench": {"source": "earlier"}}}


@pytest.mark.parametrize(
    ("made_with", "points", "status", "message"),
    [
        ({}, 0.001, 1, "must agree exactly"),
        ({"device": "cuda"}, 0.001, 1, "must agree exactly"),  # these agents use no GPU
        (OTHER_CPU, 0.3, 0, "on another machine"),
        ({"packages": {"numpy": "1.0"}}, 0.3, 0, "on another machine"),
        (OTHER_CPU, 0.7, 1, "differs: fqi"),
        (OTHER_CODE, 0.3, 0, "other code of pessibench"),
        (OTHER_CODE, 30, 2, "today's code differs: fqi"),
    ],
)
def test_how_far_runs_may_differ_depends_on_what_made_them(
    call, folder, made_with, points, status, message
):
    edit(folder / "runs.csv", lambda table: raised(table, points))
    edit_manifest(folder, **made_with)
    actual, out, err = call("verify", folder, "--runs", 1)
    assert (actual, message in out) == (status, True), out + err
    assert ("FAILED" in out, "It agrees" in out) == (status == 1, status == 0)


@pytest.mark.parametrize("column", ["value_estimate", "true_value", "data_hash", "status"])
def test_on_the_same_machine_more_than_the_score_must_agree(call, folder, column):
    edit(folder / "runs.csv", lambda t: t.assign(**{column: "diverged" if "us" in column else 7}))
    status, out, _ = call("verify", folder, "--runs", 1)
    assert (status, f"its {column} is 7" in out or "it is diverged" in out) == (1, True), out


@pytest.mark.slow
def test_raising_some_gradient_trained_runs_never_widens_their_tolerance(call, tmp_path):
    tasks = {"name": "chain", "observations": "vector", "size": 200, "behavior": "random"}
    run({"seeds": 5, "agents": {"name": "bc", "steps": 20}, "tasks": tasks}, out="whole")
    assert call("verify", "whole")[0] == 0  # alone, each run gives what it gave in its stack
    (folder := tmp_path / "copy").mkdir()
    for name in ("runs.csv", "manifest.json"):
        shutil.copy(tmp_path / "whole" / name, folder)
    edit(folder / "runs.csv", lambda table: raised(table, np.array([900, 0, 300, 0, 500])))
    assert call("verify", folder)[1].count("differs: bc") == 3
    for made_with in ({"compiling": ["always", True]}, OTHER_CPU):
        edit_manifest(folder, **made_with)
        status, out, _ = call("verify", folder)
        assert (status, "5 runs of bc are off by 340 on average" in out) == (1, True), out


@pytest.mark.slow
def test_a_folder_that_was_resumed_on_another_cpu_says_so(call, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(origin, "_cpu", lambda: "another (NEON)")
        run(EXPERIMENT, out="out", tasks="random-mdp", seeds=1)
    run(EXPERIMENT, out="out", tasks="random-mdp", seeds=2)
    assert "on another machine" in call("verify", "out", "--runs", 1)[1]


@pytest.mark.slow
def test_tables_and_runs_that_a_later_release_would_change_are_not_called_forged(call, tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/v2_0/results", tmp_path / "old")
    edit(folder / "leaderboard.csv", lambda table: table.assign(iqm=table["iqm"] + 1))
    status, out, err = call("verify", folder, "--runs", 1, "--seed", 0)
    assert (status, "today's code differs: leaderboard.csv" in out) == (2, True)
    assert ("pessibench 2.0.0" in err, "FAILED" in out) == (True, False)


FORGERIES = {
    "1 scores don't follow from their returns, such as fqi on gridworld": lambda t: t.assign(
        score=[140, *t["score"][1:]]
    ),
    "1 scores don't follow": lambda t: t.assign(score=["", *t["score"][1:]]),
    "not those of the form that was scored": lambda t: t.assign(greedy_return=5, sampled_return=5),
    "it is a run of pevi with {}, which": lambda t: of_fqi(t, method="pevi"),
    'fqi with {"prior": "floor"}, which': lambda t: of_fqi(t, params='{"prior": "floor"}'),
    "2 of its runs are missing, such as size 100": lambda t: t.query("seed != 1"),
    "1 of its runs are missing": lambda t: t[1:],
    "fqi has no runs on random-mdp": lambda t: t[(t["agent"] != "fqi") | (t["size"] != 200)],
    "are not asked for": lambda t: t.assign(seed=t["seed"].replace(2, 7)),
    "params differ": lambda t: t.assign(params=['{"prior": "floor"}', *t["params"][1:]]),
    "it is skipped, but recomputed it is ok": lambda t: t.assign(
        status=["skipped", *t["status"][1:]]
    ),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_named_even_by_the_smallest_sample(call, folder, message):
    edit(folder / "runs.csv", FORGERIES[message])
    status, out, _ = call("verify", folder, "--runs", 1, "--seed", 0)
    assert (status, message in out) == (1, True), out


@pytest.mark.parametrize("name", ["leaderboard.csv", "leaderboard.md", "table.tex"])
@pytest.mark.slow
def test_an_edited_table_fails(call, honest, tmp_path, name):
    folder = shutil.copytree(honest, tmp_path / "copy")
    if name.endswith(".csv"):
        edit(folder / name, lambda table: table.assign(mean=table["mean"] + 1))
    else:
        (folder / name).write_text((folder / name).read_text().replace("pevi", "mine"))
    status, out, _ = call("verify", folder, "--runs", 1)
    assert (status, f"differs: {name}, line" in out) == (1, True)


@pytest.mark.slow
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
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"name": "fqi"', '"name": "count-penalty"'))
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


def verdict(excesses, moves):
    """On runs from another CPU, where training with another seed gives these `moves`."""
    findings, pairs = Findings(), zip(excesses, moves, strict=True)
    judge([Recomputed("a", Match.SAME_CODE, "", x, [], lambda m=m: m) for x, m in pairs], findings)
    return "differs" if findings.faults else "unsure" if findings.unsure else "agrees"


def test_runs_that_amplify_rounding_may_scatter_as_seeds_do_but_not_rise():
    rng = np.random.default_rng(0)
    smooth = [verdict(*pair) for pair in rng.normal(0, 5, (300, 2, 10))]
    assert (smooth.count("differs") <= 1, smooth.count("agrees") >= 290) == (True, True)
    flips = 50 * np.subtract(*rng.binomial(1, 0.1, (2, 300, 2, 10)))  # between two outcomes
    assert "differs" not in {verdict(*pair) for pair in flips}
    for raised_runs in (1, 6, 10):
        rise = np.where(np.arange(10) < raised_runs, 200, 0)
        assert "agrees" not in {verdict(x + rise, m) for x, m in rng.normal(0, 5, (100, 2, 10))}


def test_every_run_can_be_drawn_and_agents_share_their_cells(honest):
    runs, drawn = pd.read_csv(honest / "runs.csv"), set()
    for seed in range(40):
        chosen = sample(runs, 2, np.random.default_rng(seed))
        assert (len(chosen), chosen["data_hash"].nunique()) == (4, 2)
        drawn |= {*chosen.index}
    assert drawn == {*runs.index}


@pytest.mark.slow
def test_a_studys_edited_rows_fail(call, tmp_path):
    folder = shutil.copytree(ROOT / "results" / "ranges", tmp_path / "copy")
    edit_manifest(folder, code={"pessibench": {"source": source_digest()}})
    assert call("verify", folder, "--seed", 0)[0] == 0
    numbers = study_named("ranges").numbers
    edit(folder / "study_ranges.csv", lambda t: t.assign(**dict.fromkeys(numbers, 1000)))
    status, out, _ = call("verify", folder, "--seed", 0)
    assert (status, "the study ranges at" in out) == (1, True)
