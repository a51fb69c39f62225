"""The selectors with continuous actions, against the true values of known policies."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest

from pessibench.algorithms import Policy
from pessibench.envs import make_task
from pessibench.envs.policy import Mixture
from pessibench.suite import run
from pessibench.suite.estimators.evidence import Evidence
from pessibench.suite.estimators.registry import ESTIMATORS, scores
from pessibench.suite.storage.results import SELECTORS


@cache
def task_and_evidence(name, behavior):
    task = make_task(name, instance=1005)
    return task, Evidence(task.dataset(size=3000, behavior=behavior), task.gamma, 0)


@dataclass(eq=False)
class Shifted(Policy):
    """An optimal action plus `shift`. Its critic is Q*, with the gaps multiplied by `gap_scale`."""

    mdp: object
    shift: float = 0.0
    gap_scale: float = 1.0

    def act(self, observations, rng=None):
        return (self.mdp.best_actions(np.asarray(observations, float))[0] + self.shift).clip(-1, 1)

    def action_values(self, observations, actions):
        gaps = self.mdp.gaps(observations, actions)
        return self.mdp.optimal_value(observations) - self.gap_scale * gaps


@pytest.mark.parametrize("name", ["planted", "falls"])
def test_each_estimate_is_right_about_the_behaviour_policy(name):
    task, evidence = task_and_evidence(name, "medium")
    policy, names = task.behavior_policy("medium"), ["fqe", "doubly_robust", "importance_weighted"]
    (estimates,) = scores([*names, "pessimistic_value"], evidence, [policy])
    assert estimates.pop("pessimistic_value") < estimates["fqe"]
    truth = task.evaluate(policy).true_value
    assert estimates == pytest.approx(dict.fromkeys(names, truth), abs=0.1 * np.ptp(task.reference))


def test_the_pessimistic_selectors_refuse_worse_policies_that_leave_narrow_data():
    task, evidence = task_and_evidence("planted", "medium")
    policies = [task.behavior_policy(name) for name in ("medium", "random")]
    policies += [Shifted(task.mdp, shift) for shift in (-1, 1)]
    truths = np.array([task.evaluate(policy).true_value for policy in policies])
    assert (truths[1:] < truths[0]).all()
    assert np.argmax(ESTIMATORS["lead"](evidence, policies)) == 0
    assert np.argmax(ESTIMATORS["pessimistic_value"](evidence, policies)) == 0


def test_on_broad_data_the_best_policy_wins_and_its_lead_is_a_lower_bound():
    task, evidence = task_and_evidence("lqr", "random")
    policies = [Shifted(task.mdp, shift) for shift in (0.6, 0, -0.6)]
    truths = np.array([task.evaluate(policy).true_value for policy in policies])
    for name in ("fqe", "pessimistic_value", "lead"):
        assert np.argmax(ESTIMATORS[name](evidence, policies)) == 1, name
    default, best, _ = ESTIMATORS["lead"](evidence, policies)
    assert default == 0 < best < truths[1] - truths[0]
    whole, half = (
        evidence.linear.gain(p, policies[0]) for p in (policies[1], Mixture(policies[:2]))
    )
    assert half[0] == pytest.approx(whole[0] / 2)


def test_bvft_finds_the_true_critic():
    task, evidence = task_and_evidence("planted", "random")
    policies = [Shifted(task.mdp, gap_scale=scale) for scale in (0.5, 1, 1.5)]
    assert np.argmax(ESTIMATORS["bvft"](evidence, policies)) == 1


@pytest.mark.slow
def test_an_experiment_measures_every_selectors_regret(tmp_path):
    agent = {"name": "td3bc", "steps": 4, "grid": {"alpha": [0.1, 10.0]}}
    task = {"name": "lqr", "gamma": 0.5, "instance": 1000, "size": 300, "behavior": "random"}
    runs = run({"seeds": 1, "curves": False, "agents": agent, "tasks": task}, out=tmp_path)
    grid = runs[runs["setting"] != ""].set_index("setting")
    regrets = pd.read_csv(tmp_path / "selection.csv").set_index("selector")["regret"]
    assert list(regrets.index) == SELECTORS
    chosen = grid["score"][grid["own_estimate"].idxmax()]
    assert regrets["own_estimate"] == pytest.approx(grid["score"].max() - chosen, abs=1e-3)
