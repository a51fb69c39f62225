"""A run's key holds every source file that the run uses, and no other agent's."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pessibench.algorithms import Agent, make_agent
from pessibench.algorithms.provenance.fingerprint import data_digest
from pessibench.algorithms.provenance.imports import ENTRY_POINTS, SOURCES
from pessibench.algorithms.provenance.user_code import Module
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.settings import supported_kinds
from pessibench.envs import make_task
from pessibench.suite.config.experiment_file import experiment_from
from pessibench.suite.execution.jobs import Training, run_stack
from pessibench.suite.execution.keys import RunKeys
from pessibench.suite.execution.learning_curves import Member
from pessibench.suite.execution.selection_job import score_candidates
from pessibench.suite.paper import STUDIES

TASKS = {
    "finite": {"name": "linear-mdp", "states": 5, "d": 3},
    "vectors": {"name": "cartpole", "episodes": 1},
    "control": {"name": "pendulum", "episodes": 1},
}
CASES = [(n, kind) for n in sorted(AGENTS) for kind in sorted(supported_kinds(make_agent(n)))]
MODULES = {source.path: name for name, source in SOURCES.items()}


def modules_called(call):
    """Found by watching it run, where keys come from reading import statements."""
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    # A library that is imported on the way passes through an entry point's import hook.
    return {MODULES[file] for file in files & MODULES.keys()} - ENTRY_POINTS.keys()


def edits_that_change(key, names):
    def fresh_key():
        return key(RunKeys(pytest.fail))

    before, changed = fresh_key(), set()
    for name in names:
        with pytest.MonkeyPatch.context() as patch:
            path, text = SOURCES[name]
            patch.setitem(SOURCES, name, Module(f"/edited/{Path(path).name}", text + b"# edited"))
            changed |= {name} if fresh_key() != before else set()
    return changed


def entries(name, task):
    brief = {"steps": 2} if "steps" in AGENTS[name].model_fields else {}
    experiment = experiment_from({"agents": {"name": name, **brief}, "tasks": task}, Path("e"))
    return experiment.agents[0].agent, experiment.tasks[0]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_an_edit_to_any_file_that_a_run_calls_changes_its_key(name, kind, tmp_path):
    agent, entry = entries(name, TASKS[kind])
    training, data = Training("cpu", tmp_path / "stack"), entry.task.dataset(size=60)
    options = {key: value for key, value in TASKS[kind].items() if key != "name"}
    called = modules_called(
        lambda: run_stack(
            make_task(TASKS[kind]["name"], **options), [data], [Member(0, agent, 0)], training
        )
    )
    assert {type(agent).__module__, entry.builder.__module__} < called
    assert edits_that_change(lambda keys: keys.of_job(run_stack, entry, [agent]), called) == called


@pytest.mark.parametrize("name", sorted(AGENTS))
def test_an_edit_to_another_agent_or_task_or_to_the_reports_does_not(name):
    agent, entry = entries(name, "gridworld")
    agents = {method.__module__ for method in AGENTS.values() if issubclass(method, Agent)}
    others = {
        "pessibench.envs.tasks.built_in.sepsis",
        "pessibench.suite.ope.fqe",
        "pessibench.algorithms",
    }
    edited = {*agents, *others, "pessibench.suite.reporting.report"} & SOURCES.keys()
    changed = edits_that_change(lambda keys: keys.of_job(run_stack, entry, [agent]), edited)
    assert changed == {type(agent).__module__}


def test_held_out_scores_are_keyed_by_the_selectors_too():
    agent, entry = entries("pevi", "gridworld")
    data = entry.task.dataset(size=500)
    called = modules_called(lambda: score_candidates(entry.task, [data], [agent], {0: 0}, "cpu"))
    assert "pessibench.suite.ope.fqe" in called
    changed = edits_that_change(lambda keys: keys.of_job(score_candidates, entry, [agent]), called)
    assert changed == called


def test_a_study_is_keyed_by_the_agents_that_it_names():
    measure = STUDIES["maps"].measure
    called = modules_called(lambda: list(measure("pevi", range(1))))
    edited = called | {AGENTS["iql"].__module__}
    assert (
        edits_that_change(lambda keys: keys.of_study(measure, "pevi", range(1)), edited) == called
    )


def test_a_simulator_that_is_found_by_its_id_is_in_the_key(tmp_path):
    task, body = {"env": "pessibench/D4RLHopper-v0"}, "pessibench.envs.tasks.d4rl_mujoco"
    agent, entry = entries("bc", task)
    assert edits_that_change(lambda keys: keys.of_job(run_stack, entry, [agent]), [body]) == {body}


def test_returns_that_an_agent_can_see_are_in_the_key():
    data = make_task("gridworld").dataset(size=100)
    assert data_digest(replace(data, episode_returns=data.episode_returns + 1)) != data_digest(data)
