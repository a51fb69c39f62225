"""Estimates from held-out episodes, against the truth of exact tasks."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from cases import finite_log
from pessibench.algorithms import Policy, make_agent
from pessibench.envs import Dataset, make_task
from pessibench.envs.policy import TablePolicy
from pessibench.suite.commands.compare.ranking import compare
from pessibench.suite.execution.pool import open_pool
from pessibench.suite.ope.fqe import Evaluator
from pessibench.suite.ope.selectors import held_out_scores, tournament_losses

TASK = make_task("random-mdp", states=10, actions=3, gamma=0.9)
POLICY = TablePolicy(np.eye(3)[TASK.mdp.optimal_actions(0.9)])


def test_a_bandit_worked_by_hand():
    data = finite_log([(600, 0, 0, 1, 0, 1), (400, 0, 0, 0, 0, 1)], states=1, actions=2)
    evaluator = Evaluator(data, 0.9, 0)
    tried, untried = (evaluator.estimate(TablePolicy(np.eye(2)[[a]])) for a in (0, 1))
    assert tried.value == pytest.approx(0.6)
    assert tried.standard_error == pytest.approx((0.6 * 0.4 / 1000) ** 0.5, rel=0.01)
    assert (untried.value, untried.lower_bound) == (pytest.approx(0.6), 0)


def test_the_standard_error_is_the_spread_over_fresh_logs(monkeypatch):
    logs = [TASK.dataset(size=3000, behavior="random", seed=seed) for seed in range(150)]
    for estimate, truth in (
        (lambda evaluator: evaluator.estimate(POLICY), TASK.evaluate(POLICY).true_value),
        (Evaluator.behavior, TASK.behavior_return("random")),
    ):
        found = [estimate(Evaluator(data, 0.9, 0)) for data in logs]
        values, errors = np.array([(e.value, e.standard_error) for e in found]).T
        assert errors.mean() == pytest.approx(values.std(), rel=0.15)
        assert values.mean() == pytest.approx(truth, abs=values.std())
    # What bias there is comes from the ridge.
    monkeypatch.setattr("pessibench.suite.ope.fqe._RIDGE", 1e-6)
    plain = [Evaluator(data, 0.9, 0).value(POLICY) for data in logs]
    assert np.mean(plain) == pytest.approx(
        TASK.evaluate(POLICY).true_value, abs=0.2 * np.std(plain)
    )


def test_continuous_actions_are_valued():
    class Constant(Policy):
        def act(self, observations, rng=None):
            return np.full((len(observations), 1), 0.5)

    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(2001, 1)), rng.uniform(-1, 1, (2000, 1))
    data = Dataset.from_arrays(
        observations=states[:-1],
        next_observations=states[1:],
        actions=actions,
        rewards=actions[:, 0],
        terminals=np.zeros(2000),
        action_space=Box(-1, 1, (1,)),
    )
    assert Evaluator(data, 0.8, 0).value(Constant()) == pytest.approx(0.5 / (1 - 0.8), abs=0.1)


def test_bvft_worked_by_hand():
    """The flat candidate fits its own single group. Its rival's two groups show it up."""
    backups = np.array([[0.0, 2, 4, 6]] * 3)
    values = np.array([[1.0, 1, 5, 5], [3, 3, 3, 3], [1e9] * 4])
    assert tournament_losses(values[:2], backups[:2], (0, 6)).tolist() == [0, 2]
    assert tournament_losses(values, backups, (0, 6))[:2].tolist() == [0, 2]


def test_every_selector_prefers_the_better_candidate():
    train, held_out = (TASK.dataset(size=5000, behavior="random", seed=seed) for seed in (0, 1))
    policies = [make_agent("pevi", beta=beta).fit(train, gamma=0.9) for beta in (0.1, 100.0)]
    good, poor = held_out_scores(policies, held_out, 0.9, 0)
    assert all(good[name] > poor[name] for name in ("fqe", "bvft", "pessimistic_value"))


def compared(task, size, seed, behavior="medium-broad"):
    agents = {name: make_agent(name) for name in ("pevi", "spibb", "fqi")}
    with open_pool(0, None) as pool:
        data = task.dataset(size=size, behavior=behavior, seed=seed)
        return compare(data, agents, task.gamma, seed, pool)


def test_the_lower_bound_for_the_chosen_policy_holds():
    tasks = [TASK, make_task("linear-mdp", d=8, states=20)]
    held = 0
    for seed in range(60):
        task = tasks[seed % 2]
        found = compared(task, 6000, seed)
        truth = task.evaluate(found.candidates[0].policy).true_value
        held += found.final.lower_bound <= truth
    assert held >= 54


def test_ample_data_certifies_a_real_gain_and_an_experts_data_none():
    found = compared(TASK, 40_000, 0)
    gain = TASK.evaluate(found.candidates[0].policy).true_value - TASK.behavior_return(
        "medium-broad"
    )
    assert gain / 2 < found.least_gain < gain
    assert compared(TASK, 20_000, 0, "expert").least_gain < 0


def test_the_bound_has_episodes_of_its_own():
    rows = np.arange(90)
    data = Dataset.from_arrays(
        observations=rows, actions=rows % 2, rewards=rows, terminals=rows % 3 == 2
    )
    with open_pool(0, None) as pool:
        found = compare(data, {"fqi": make_agent("fqi")}, 0.9, 0, pool)
    parts = [set(part.observations // 3) for part in (found.train, found.select, found.test)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 30
