"""The defaults are what the committed development run says, by one rule for every agent."""

from functools import cache

import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms.registry import AGENTS
from pessibench.algorithms.settings import default_of
from pessibench.suite.config.experiment_file import load_experiment
from pessibench.suite.storage.results import read_runs

TIE = 1.0  # in points
#: Two standard errors of a difference between two values' means over `control-defaults`.
CONTROL_NOISE = 17.0
#: The least and the most that authors use on locomotion data, if that rules out part of a grid.
AUTHORS = {
    "a-crab": (1, 1),
    "bcq": (0.05, 0.05),
    "combo": (0.5, 5),
    "cql": (5, 5),
    "iql": (3, 3),
    "mobile": (0.1, 2),
    "optidice": (1, 1),
    "rebrac": (0.001, 0.1),
    "sac-n": (10, 500),
    "td3bc": (2.5, 2.5),
}


@cache
def development_runs():
    folders = "defaults", "dear-defaults", "gradient-defaults"
    runs = pd.concat(
        [read_runs(ROOT / "results" / f).assign(folder=f) for f in folders], ignore_index=True
    )
    assert runs["seed"].min() >= 1000
    assert runs["score"].notna().all()
    forms = {form: runs[f"{form}_score"].fillna(runs["score"]) for form in ("greedy", "sampled")}
    kind = (
        runs["function_class"].isin(["tabular", "linear"]).map({True: "finite", False: "vectors"})
    )
    return runs.assign(**forms, kind=kind)


DEVELOPED = sorted({*development_runs()[["method", "kind"]].itertuples(index=False, name=None)})


def means_by_setting(method, kind):
    """Its mean over tasks at each setting, in whichever form of scoring reaches the higher one."""
    runs = development_runs().query("method == @method and kind == @kind")
    means = (
        runs.groupby(["setting", "task"])[["greedy", "sampled"]].mean().groupby("setting").mean()
    )
    return means[means.max().idxmax()]


def middle_of_best(means, pessimism, values):
    """The middle of the values that tie for the best, or the more pessimistic of two middles."""
    scores = {value: means[f"{pessimism.parameter}={value:g}"] for value in values}
    tied = [value for value, score in scores.items() if score > max(scores.values()) - TIE]
    return tied[len(tied) // 2]


@pytest.mark.parametrize(("method", "kind"), [x for x in DEVELOPED if AGENTS[x[0]].pessimism])
def test_a_default_is_the_rules_choice_and_inside_its_grid(method, kind):
    pessimism = AGENTS[method].pessimism.on(kind)
    default = default_of(AGENTS[method], pessimism.parameter, kind)
    assert default == middle_of_best(means_by_setting(method, kind), pessimism, pessimism.grid)
    is_least = (pessimism.parameter, default) == ("min_count", 1)
    assert is_least or default in pessimism.grid[1:-1]


@pytest.mark.parametrize(("method", "kind"), DEVELOPED)
def test_an_agent_is_scored_in_the_form_that_did_better(method, kind):
    is_sampled = kind in getattr(AGENTS[method], "sampled_on", ())
    assert means_by_setting(method, kind).name == ("sampled" if is_sampled else "greedy")


def test_the_agents_of_an_experiment_had_the_same_cells_and_seven_values():
    runs = development_runs().query("method != 'bc'")
    counts = runs.groupby(["folder", "task", "method"])["setting"].agg(["size", "nunique"])
    assert (counts["size"].groupby(["folder", "task"]).nunique() == 1).all()
    assert (counts["nunique"] == 7).all()


def test_no_default_was_developed_on_a_family_that_is_set_aside():
    aside = {t.source["name"] for t in load_experiment("core").tasks if "set aside" in t.groups}
    assert len(aside) == 8
    for name in ("defaults", "dear-defaults", "gradient-defaults", "network-settings", "selectors"):
        assert not aside & {task.source["name"] for task in load_experiment(name).tasks}


@cache
def control_runs():
    runs = read_runs(ROOT / "results" / "control-defaults")
    assert runs["seed"].min() >= 1000
    return runs.query("agent == method and setting != ''")


@pytest.mark.parametrize("method", sorted(set(control_runs()["method"])))
def test_a_default_for_continuous_actions_is_the_rules_choice_inside_its_grid(method):
    pessimism = AGENTS[method].pessimism.on("control")
    inner = {value: f"{pessimism.parameter}={value:g}" for value in pessimism.grid[1:-1]}
    scores = control_runs().query("method == @method").groupby("setting")["score"]
    logs = 4 if method in ("mopo", "morel", "mobile") else 3
    assert (scores.count()[[*inner.values()]] == logs).all()
    means = scores.mean()[[*inner.values()]]
    least, most = AUTHORS.get(method, (min(inner), max(inner)))
    chosen = middle_of_best(means, pessimism, [value for value in inner if least <= value <= most])
    if means[inner[chosen]] <= means.max() - CONTROL_NOISE:
        chosen = middle_of_best(means, pessimism, inner)
    assert default_of(AGENTS[method], pessimism.parameter, "control") == chosen


def test_those_were_developed_on_other_data_than_they_are_scored_on():
    def logs(name):
        tasks = load_experiment(name).tasks
        return {(t.source["name"], x.behavior, x.expert_share) for t in tasks for x in t.levels}

    assert not logs("control") & logs("control-defaults")
