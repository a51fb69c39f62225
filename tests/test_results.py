"""Today's code still gives the committed results. A failure names the folder to make again."""

import json
import os
from functools import cache

import pandas as pd
import pytest

from cases import ROOT, gradient_trained, implementation
from pessibench.algorithms import make_agent
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import make_task
from pessibench.envs.spaces import kind_of
from pessibench.suite.commands.rebuilding import rebuilt
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.results import read_manifest, read_runs, runs_file
from pessibench.suite.storage.study_tables import read_studies
from pessibench.suite.study import study_named

RESULTS = ROOT / "results"
COMMITTED = [
    *("against-d3rlpy", "ablation", "auto", "calibration", "control", "control-defaults"),
    *("hopper-hole", "convergence", "core", "defaults"),
    *("dear-defaults", "difficulties", "gradient-defaults", "network-settings", "networks"),
    *("features", "neural-bcp", "critics", "d4rl-small", "d4rl-small-ablation"),
    *("continuous-selectors", "deep", "deep-ablation"),
    *("paper", "ranges", "selectors", "sweeps", "tuning"),
]
#: The experiment `against-d3rlpy` can be loaded only beside its logs.
WITH_RUNS = [name for name in COMMITTED[1:] if runs_file(RESULTS / name)]
#: Their networks take minutes, and round differently on each CPU. FIRST_STEPS stands for them.
ALL_GRADIENT = ("binned", "control", "control-defaults", "hopper-hole", "gradient-defaults")
ALL_GRADIENT += ("network-settings", "networks", "neural-bcp", "critics")
ALL_GRADIENT += ("continuous-selectors", "d4rl-small", "d4rl-small-ablation")
ALL_GRADIENT += ("deep", "deep-ablation")
STUDIES = [
    (name, study)
    for name in COMMITTED
    for study in read_manifest(RESULTS / name)["experiment"]["studies"]
    if study not in ALL_GRADIENT and study_named(study).parts
]
FIRST_STEPS = ROOT / "tests" / "first_steps.json"


@cache
def runs_of(name):
    return read_runs(RESULTS / name, whole=True)


@pytest.mark.parametrize("name", COMMITTED)
def test_a_manifest_has_its_commit_and_cpu(name):
    manifest = read_manifest(RESULTS / name)
    assert len(manifest["commit"]) == 40
    assert manifest["cpu"]


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_RUNS)
def test_the_committed_runs_are_those_that_the_experiment_asks_for(name):
    experiment = load_experiment(name)
    asked = {
        (task.label, entry.label, entry.setting): len(task.levels) * len(experiment.seeds_of(task))
        for task, entry in experiment.pairs()
    }
    assert runs_of(name).groupby(["task", "agent", "setting"]).size().to_dict() == asked


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in WITH_RUNS if name not in ALL_GRADIENT])
def test_each_agents_first_and_smallest_run_has_its_committed_score(name):
    experiment, runs = load_experiment(name), runs_of(name).query("status == 'ok'")
    kinds = {task.label: kind_of(*task.spaces) for task in experiment.tasks}

    def takes_steps(method, params, task):
        agent = AGENTS[method](**json.loads(params))
        return agent.implementation_for(kinds[task]).uses_device

    # One folder stands for the others on continuous observations, where a fit takes seconds.
    if name != "ablation":
        runs = runs[runs["task"].map(kinds) == "finite"]
    runs = runs.sort_values("transitions", kind="stable").drop_duplicates(["task", "agent"])
    runs = runs[[not takes_steps(*row) for row in runs[["method", "params", "task"]].to_numpy()]]
    # Each agent once, and each task once.
    chosen = runs[~runs.duplicated("agent") | ~runs.duplicated("task")].query("transitions < 50000")
    assert len(chosen) >= 3
    for row in chosen.to_dict("records"):
        task, _, _, policy = rebuilt(experiment, row, "cpu")
        score = task.score(task.evaluate(policy, row["seed"]).episode_return)
        assert score == pytest.approx(row["score"], abs=0.5), (row["agent"], row["task"])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "study"), STUDIES)
def test_a_studys_first_part_measures_its_committed_rows(name, study):
    committed, study = read_studies(RESULTS / name)[study], study_named(study)
    first = committed["seed"].min()
    rows = pd.DataFrame(study.measure(study.parts[0], range(first, first + 1)))
    expected = rows[study.key].merge(committed)[study.numbers].to_numpy()
    assert rows[study.numbers].to_numpy() == pytest.approx(
        expected, rel=0.01, abs=0.05, nan_ok=True
    )


def first_steps(name, task):
    """How long the agent trains by default, and its losses and estimate after a few steps."""
    data, reports = make_task(task).dataset(size=300, behavior="random"), []
    default = type(implementation(make_agent(name, steps=10), data))()
    steps = default.resolved_hyperparameters(data)["steps"]
    policy = make_agent(name, steps=10).fit(data, callback=reports.append)
    return {"steps": steps, "estimate": policy.value_estimate or 0, **reports[-1].metrics}


def test_gradient_trained_agents_take_the_first_steps_that_the_committed_runs_took():
    """Once the folders that use a changed agent are made again, PIN_FIRST_STEPS=1 records it."""
    measured = {f"{name} on {task}": first_steps(name, task) for name, task in gradient_trained()}
    if os.environ.get("PIN_FIRST_STEPS"):
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in measured.items())
        FIRST_STEPS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for key, pinned in json.loads(FIRST_STEPS.read_text()).items():
        users = [name for name in WITH_RUNS if key.split()[0] in set(runs_of(name)["method"])]
        assert measured[key] == pytest.approx(pinned, rel=2e-3, abs=1e-4), f"{key} is in {users}"
