"""Submitting to `deep`, with a small stand-in for it that has only validation families."""

import gzip
import json
import shutil

import pandas as pd
import pytest

from cases import ROOT
from pessibench.suite import run
from pessibench.suite.commands import ranking, running
from pessibench.suite.commands.ranking import with_submissions
from pessibench.suite.config import experiment_file
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.benchmark import published_experiment, published_runs
from pessibench.suite.storage.budget import Budget
from pessibench.suite.storage.results import read_runs
from pessibench.suite.storage.submission import digest
from pessibench.suite.verification.plan import Part

EXAMPLE = ROOT / "examples" / "plain_torch.py"
SUBMIT = "--track", "deep", "--settings-tried", 1, "--tuned-on", "nothing", "--workers", 0
SMALL_DEEP = """
benchmark = "deep-0"
first_seed = 1000
seeds = 2
curves = false
control = "bc"
agents = [{ name = "bc", steps = 6, batch_size = 32, hidden = [8, 8] }]
levels = { size = [100, 200], behavior = "random" }
tasks = { name = ["fork", "lqr"], label = "{name}", groups = ["deep", "development"] }
"""


@pytest.fixture(scope="module")
def small_deep(tmp_path_factory):
    """A folder with the stand-in's experiment file and its runs."""
    folder = tmp_path_factory.mktemp("deep")
    (folder / "experiment.toml").write_text(SMALL_DEEP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "write_report", lambda _: None)
        run(folder / "experiment.toml", out=folder / "published")
    return folder


@pytest.fixture
def briefly(monkeypatch, publish, small_deep):
    publish(small_deep / "published", "deep")
    monkeypatch.setattr(experiment_file, "folders_with", lambda _: {"deep": small_deep})
    for module in (running, ranking):
        monkeypatch.setattr(module, "write_report", lambda _: None)


@pytest.fixture
def submitted(briefly, call, tmp_path):
    """The example's submission, and what `submit` printed."""
    # In place, since one process can't import two files of one name.
    (folder := tmp_path / "submissions" / "plain-awr").mkdir(parents=True)
    file = shutil.copy(EXAMPLE, folder)
    status, out, err = call("submit", file, *SUBMIT, "--set", "batch_size=16")
    assert status == 0, err
    return folder, out


def test_every_agent_of_deep_has_the_budget_that_its_description_states():
    deep = load_experiment("deep")
    assert "5,000 gradient steps, batches of 256, and two hidden layers of 64" in deep.description
    assert {(a.agent.steps, a.agent.batch_size, a.agent.hidden) for a in deep.agents} == {
        (5000, 256, (64, 64))
    }
    assert deep.seeds.stop <= 1000


def test_the_published_runs_are_of_todays_deep():
    deep, published = load_experiment("deep"), published_experiment("deep")
    ours, theirs = (Part.model_validate(part) for part in (deep.resolved(), published))
    assert (ours.first_seed, ours.tasks) == (theirs.first_seed, theirs.tasks)
    assert deep.benchmark == published["benchmark"]
    assert Budget.of("deep") == (5000, 256, [64, 64])
    assert len(runs := published_runs("deep")) == deep.runs
    if not (committed := ROOT / "results" / "deep").joinpath(".cells").exists():
        assert read_runs(committed, whole=True).equals(runs)


def test_a_plain_script_is_submitted_ranked_and_verified(submitted, call, tmp_path):
    folder, out = submitted
    runs = read_runs(folder, whole=True)
    assert set(runs["status"]) == {"ok"}
    assert {*runs["params"]} == {'{"hidden": [8, 8], "steps": 6, "batch_size": 16}'}
    gain = runs["score"].mean() - published_runs("deep")["score"].mean()
    (line,) = (line for line in out.splitlines() if line.startswith("mean, all data"))
    assert float(line.split()[3]) == pytest.approx(gain, abs=0.051)
    assert "The budget is 6 steps, batches of 32 and hidden = [8, 8].\n" in out

    assert call("leaderboard", folder)[0] == 0
    ranked = read_runs(tmp_path / "results" / "leaderboard")
    assert ranked["agent"].value_counts().to_dict() == {"bc": 8, "plain-awr (submitted)": 8}
    status, out, err = call("verify", folder, "--run-code", "--runs", 2)
    assert (status, "Recomputed 2 of 8 runs" in out) == (0, True), out + err

    of_core = ROOT / "submissions" / "count-penalty"
    status, _, err = call("leaderboard", folder, of_core)
    assert (status, "Choose with --benchmark" in err) == (2, True)
    status, out, _ = call("leaderboard", folder, of_core, "--benchmark", "deep")
    assert (status, "count-penalty is left out" in out) == (0, True)


@pytest.mark.usefixtures("briefly")
@pytest.mark.parametrize("setting", ["steps=7", "batch_size=33", "hidden=[9]", "hidden=[2, 2, 2]"])
def test_more_than_the_budget_is_refused_before_any_work(call, tmp_path, setting):
    status, _, err = call("submit", EXAMPLE, *SUBMIT, "--set", setting)
    assert (status, "is not within the budget" in err, [*tmp_path.iterdir()]) == (2, True, [])


@pytest.mark.slow
def test_a_submission_that_was_made_with_a_larger_budget_is_refused(
    submitted, call, publish, small_deep, tmp_path
):
    folder, _ = submitted
    stricter = shutil.copytree(small_deep / "published", tmp_path / "stricter")
    manifest = json.loads((stricter / "manifest.json").read_text())
    manifest["experiment"]["agents"][0]["hidden"] = [4, 4]
    (stricter / "manifest.json").write_text(json.dumps(manifest))
    publish(stricter, "deep")
    (ranked, _, refusal), (verified, faults, _) = (
        call("leaderboard", folder),
        call("verify", folder),
    )
    assert (ranked, verified) == (2, 1)
    assert all("hidden = [8, 8] is not within" in text for text in (refusal, faults))


@pytest.mark.slow
def test_only_the_data_hashes_may_differ_from_the_published_ones(submitted):
    folder, _ = submitted

    def edit(**columns):
        text = pd.read_csv(folder / "runs.csv.gz", dtype=str).assign(**columns).to_csv(index=False)
        (folder / "runs.csv.gz").write_bytes(gzip.compress(text.encode()))
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["submission"]["files"]["runs.csv"] = digest(text.encode())
        (folder / "manifest.json").write_text(json.dumps(manifest))

    edit(data_hash="of another CPU")
    assert len(with_submissions([folder], "deep")[0]) == 16
    edit(transitions="9000")
    with pytest.raises(ValueError, match="8 runs had other data"):
        with_submissions([folder], "deep")


def test_what_a_method_has_no_hyperparameter_for_is_declared():
    budget = Budget(5000, 256, [64, 64])
    assert budget.values_for({"hidden": 256, "epochs": 3}) == {"hidden": 64}
    assert "no hyperparameter steps or batch_size" in budget.statement({"hidden": [64]})
    assert "number of layers" in budget.statement({"steps": 1, "batch_size": 1, "hidden": 64})
    assert len([*budget.excesses({"steps": None, "hidden": 65, "batch_size": 256})]) == 2


def test_without_published_runs_nothing_is_trained(call, publish, tmp_path):
    publish(tmp_path / "nowhere", "deep")
    status, _, err = call("submit", EXAMPLE, *SUBMIT)
    assert (status, "no published runs of deep" in err, [*tmp_path.iterdir()]) == (2, True, [])
