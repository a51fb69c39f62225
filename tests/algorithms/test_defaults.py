"""The defaults are what one rule chooses from the committed validation runs."""

import shutil
from functools import cache

import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms.registry import AGENTS
from pessibench.envs import InputError
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.results import read_runs, runs_file
from pessibench.suite.studies.defaults.rule import choose_defaults

DISCRETE = "defaults", "dear-defaults", "gradient-defaults"
FOLDERS = [ROOT / "results" / name for name in (*DISCRETE, "control-defaults")]


@cache
def runs_of(name):
    return read_runs(ROOT / "results" / name)


def test_every_default_is_the_rules_choice_and_inside_its_grid():
    table = choose_defaults(FOLDERS)
    assert table[~table["agrees"]].to_dict("records") == []
    assert table.groupby("task_kind").size().min() >= 10
    for row in table.dropna(subset="default").itertuples():
        is_lowest_count = (row.hyperparameter, row.default) == ("min_count", 1)
        grid = AGENTS[row.agent].pessimism.on(row.task_kind).grid
        assert is_lowest_count or row.default in grid[1:-1], row


def with_scores(folder, scores):
    """A copy of `dear-defaults` in which cppo alone has runs, with these scores along its grid."""
    copy = shutil.copytree(ROOT / "results" / "dear-defaults", folder / "copy")
    runs = pd.read_csv(runs_file(copy), keep_default_na=False).query("agent == 'cppo'")
    labels = [f"slack_scale={value:g}" for value in AGENTS["cppo"].pessimism.grid]
    runs = runs.assign(score=runs["setting"].map(dict(zip(labels, scores, strict=False))))
    runs.dropna().assign(greedy_score="", sampled_score="").to_csv(runs_file(copy), index=False)
    return copy


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [
        ((0, 9, 0, 0, 0, 0, 0), 0.01),
        ((9.5, 10, 9.2, 9, 0, 0, 0), 0.01),  # the middle of three ties
        ((0, 0, 0, 0, 10, 9.5, 0), 1.0),  # the more pessimistic of two
    ],
)
def test_the_command_fails_where_a_default_is_not_the_choice(scores, chosen, call, tmp_path):
    copy = with_scores(tmp_path, scores)
    assert choose_defaults([copy])[["chosen", "agrees"]].to_numpy().tolist() == [[chosen, False]]
    status, out, _ = call("defaults", copy)
    assert status == 1
    assert "slack_scale" in out


def test_an_incomplete_grid_is_refused(tmp_path):
    with pytest.raises(InputError, match="cppo's grid has no run at slack_scale=3"):
        choose_defaults([with_scores(tmp_path, range(6))])


@pytest.mark.parametrize("name", DISCRETE)
def test_the_agents_of_an_experiment_had_the_same_cells_and_seven_values(name):
    runs = runs_of(name).query("method != 'bc'")
    counts = runs.groupby(["task", "method"])["setting"].agg(["size", "nunique"])
    assert (counts["size"].groupby("task").nunique() == 1).all()
    assert (counts["nunique"] == 7).all()


def test_each_value_for_continuous_actions_ran_on_each_of_its_agents_datasets():
    runs = runs_of("control-defaults").query("agent == method and setting != ''")
    assert runs.groupby(["method", "setting"]).size().nunique() == 1
    assert (runs.groupby("method")["setting"].nunique() == 5).all()


def test_with_continuous_actions_one_lucky_value_does_not_decide(tmp_path):
    """The least-squares parabola through these scores peaks at the fourth, and not at the last."""
    copy = shutil.copytree(ROOT / "results" / "control-defaults", tmp_path / "copy")
    runs = pd.read_csv(runs_file(copy), keep_default_na=False).query("agent == 'iql'")
    labels = [f"beta={value:g}" for value in AGENTS["iql"].pessimism.on("control").grid[1:-1]]
    scores = runs["setting"].map(dict(zip(labels, (0, 30, 40, 20, 41), strict=True)))
    runs.assign(score=scores, greedy_score="", sampled_score="").to_csv(
        runs_file(copy), index=False
    )
    assert choose_defaults([copy])["chosen"].tolist() == [0.5]


def test_no_default_was_chosen_on_a_held_out_family_or_a_reported_seed():
    held_out = {t.source["name"] for t in load_experiment("core").tasks if "set aside" in t.groups}
    assert len(held_out) == 16
    for name in (*DISCRETE, "network-settings", "selectors"):
        assert not held_out & {task.source["name"] for task in load_experiment(name).tasks}
    assert min(runs_of(folder.name)["seed"].min() for folder in FOLDERS) >= 1000


def test_defaults_for_continuous_actions_were_chosen_on_other_datasets_than_are_reported():
    def datasets(name):
        tasks = load_experiment(name).tasks
        return {(t.source["name"], x.behavior, x.expert_share) for t in tasks for x in t.levels}

    assert not datasets("control") & datasets("control-defaults")
    assert load_experiment("deep").seeds_of(load_experiment("deep").tasks[0])[-1] < 1000
