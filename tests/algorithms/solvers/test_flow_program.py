"""The exact solution of BCP, against the paper's mirror descent and against cvxpy."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from pessibench.algorithms import Run, make_agent
from pessibench.algorithms.solvers.critics import flow_program
from pessibench.algorithms.solvers.critics.bounded import BoundedCritics
from pessibench.envs import make_task
from pessibench.envs.data.masks import ActionMask

TASKS = {
    "endless": ("random-mdp", {"states": 8, "actions": 3}),
    "ending": ("gridworld", {"layout": ["S..G", ".X.."]}),
    "block features": ("block-mdp", {}),
}


def problem(kind, size=300):
    task = make_task(TASKS[kind][0], **TASKS[kind][1])
    return task, task.dataset(size=size, behavior="soft-30")


def fitted(name, task, data, **settings):
    reports = []
    agent = make_agent(name, scored="sampled", **settings)
    return agent.fit(data, gamma=task.gamma, callback=reports.append), reports[-1].metrics


@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("lam", [30.0, 1000.0])
def test_it_reaches_what_mirror_descent_does_and_certifies_that(kind, lam):
    task, data = problem(kind)
    policy, exact = fitted("bcp", task, data, lam=lam)
    climbed = fitted("bcp", task, data, lam=lam, steps=300)[1]
    assert exact["objective"] == pytest.approx(climbed["objective"], abs=5e-3)
    assert exact["gap"] < 1e-6
    regression = make_agent("bcp").regression(Run(data=data, gamma=task.gamma, seed=0))
    critic = BoundedCritics(regression, regression.v_min).regularised(
        policy.probs(regression.support), lam
    )
    assert critic.objective == pytest.approx(exact["objective"], abs=5e-3)
    assert critic.start_value == pytest.approx(policy.value_estimate, abs=5e-3)


@pytest.mark.parametrize("bounds", [(9.0, 20.0), (0.0, 8.0), (9.0, 11.0)])
@pytest.mark.parametrize("route", ["dense", "iterated", "sparse factors"])
def test_with_either_bound_in_play_it_is_cvxpys_by_every_route(bounds, route, monkeypatch):
    if route != "dense":
        monkeypatch.setattr(flow_program, "_MOST_DENSE_ENTRIES", 0)
        limit = "_FEWEST_ITERATED_STATES" if route == "iterated" else "_MOST_DENSE_STATES"
        monkeypatch.setattr(flow_program, limit, 1)
    (task, data), lam, ridge = problem("endless", size=100), 5.0, 0.5
    data, nu, pairs = (
        replace(data, value_bounds=bounds),
        cp.Variable(8),
        data.observations * 3 + data.actions,
    )
    counts, rows = np.bincount(pairs, minlength=24) + ridge, np.eye(24)[pairs].T
    backups = (
        rows @ (data.rewards + task.gamma * nu[data.next_observations]) + ridge * bounds[0]
    ) / counts
    excess = cp.pos(backups - nu[np.arange(24) // 3])
    start = (1 - flow_program.SPREAD) * np.eye(8)[0] + flow_program.SPREAD / 8
    objective = start @ nu + lam * (counts / len(data)) @ cp.square(excess)
    cp.Problem(cp.Minimize(objective), [nu >= bounds[0], nu <= bounds[1]]).solve(solver=cp.CLARABEL)
    assert np.isclose(nu.value[:, None], bounds, atol=1e-4).any()
    policy, metrics = fitted("bcp", task, data, lam=lam, ridge=ridge)
    assert metrics["objective"] == pytest.approx(objective.value, abs=1e-3)
    flows = (counts * excess.value).reshape(8, 3)
    used = flows.sum(axis=1) > 1e-2
    shares = flows[used] / flows[used].sum(axis=1, keepdims=True)
    assert policy.probs(range(8))[used] == pytest.approx(shares, abs=2e-3)


@pytest.mark.parametrize("kind", TASKS)
def test_the_constrained_form_reaches_what_mirror_descent_does(kind):
    task, data = problem(kind)
    exact, climbed = (
        fitted("bcp-constrained", task, data, eps=1e-3, **own)[0] for own in ({}, {"steps": 200})
    )
    assert exact.value_estimate == pytest.approx(climbed.value_estimate, abs=0.01)


def test_it_keeps_to_the_allowed_actions():
    data = problem("endless")[1]
    allowed = np.arange(3) != make_agent("bcp").fit(data).act(range(8))[:, None]
    policy = make_agent("bcp").fit(replace(data, action_mask=ActionMask(3, allowed)))
    assert policy.probs(range(8))[~allowed].max() == 0


def test_a_true_range_does_not_stall_it_on_an_experts_log():
    task = make_task("inventory", capacity=10, instance=1000)
    data = replace(task.dataset(behavior="expert"), value_bounds=task.mdp.value_bounds(task.gamma))
    assert (
        task.score(task.evaluate(make_agent("bcp").fit(data, gamma=task.gamma)).episode_return) > 95
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "behavior"), [(64, "medium"), (1000, "expert")])
def test_it_converges_on_features_that_a_narrow_log_leaves_nearly_dependent(size, behavior):
    task = make_task("linear-mdp", instance=1000)
    data = task.dataset(size=size, behavior=behavior, seed=1000)
    for scale in (100.0, 30.0, 3.0):
        assert fitted("bcp", task, data, lam_scale=scale)[1]["gap"] < 1e-6
