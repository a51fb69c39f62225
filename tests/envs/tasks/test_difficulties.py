"""Each of the small tasks has the one difficulty that it is meant to."""

import numpy as np
import pytest

from pessibench.envs import make_task
from pessibench.envs.policy import TablePolicy


def test_errors_compound_along_the_chain():
    task = make_task("chain", length=30)
    best = np.eye(4)[task.mdp.optimal_actions(task.gamma)]
    assert task.evaluate(TablePolicy(0.96 * best + 0.01)).episode_return == pytest.approx(0.97**30)
    assert task.reference == pytest.approx((0.25**30, 1))


def test_the_best_actions_are_each_uncertain_but_their_average_is_not():
    task = make_task("many-actions")
    data, contexts = task.dataset(), np.arange(200)
    logged = task.features[data.observations, data.actions]
    inverse = np.linalg.inv(logged.T @ logged + 0.1 * np.eye(128))
    best = task.features[contexts, task.mdp.optimal_actions(task.gamma)[contexts]]
    pointwise = np.sqrt(((best @ inverse) * best).sum(axis=1)).mean()
    assert pointwise > 8 * np.sqrt(best.mean(axis=0) @ inverse @ best.mean(axis=0))
    assert np.array_equal(task.features[..., 1], task.mdp.mean_rewards)


def test_one_rate_of_exploration_gives_ample_evidence_in_the_common_context_alone():
    task = make_task("uneven-contexts")
    data, counts = task.dataset(), np.zeros((101, 3))
    np.add.at(counts, (data.observations, data.actions), 1)
    assert counts[0, 1:].min() > 50
    assert counts[1:100, 1:].mean() < 1
    assert task.reference[1] - task.mdp.mean_rewards[0, 0] == pytest.approx(0.1)
