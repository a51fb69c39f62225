"""Paired differences against SciPy's, and error rates on made-up results with a known answer."""

import numpy as np
import pytest
from scipy import stats

from pessibench.suite.analysis.paired import Differences


def test_one_task_gives_scipys_paired_test_and_holms_adjustment():
    table = np.random.default_rng(0).normal([0, 1, 3], size=(8, 3))
    found = Differences.of([table])
    tests = [stats.ttest_rel(table[:, i], table[:, j]) for i, j in ((0, 1), (0, 2), (1, 2))]
    assert [end[0, 1] for end in found.intervals()] == pytest.approx(tests[0].confidence_interval())
    plain = np.array([test.pvalue for test in tests])
    adjusted = np.maximum.accumulate(np.sort(plain) * [3, 2, 1])
    assert np.sort(found.p_values()[np.triu_indices(3, 1)]) == pytest.approx(adjusted)


def test_two_tasks_give_welchs_test():
    rng = np.random.default_rng(0)
    few, many = rng.normal([1, 0], 3, size=(4, 2)), rng.normal(size=(12, 2))
    welch = stats.ttest_ind(few[:, 0] - few[:, 1], many[:, 1] - many[:, 0], equal_var=False)
    assert Differences.of([few, many]).p_values()[0, 1] == pytest.approx(welch.pvalue)


def test_equal_agents_and_single_seeds_are_tied_but_a_steady_lead_is_not():
    table = np.array([[10.0, 10, 9], [50, 50 + 1e-7, 49]])
    assert np.array(Differences.of([table]).ranks()).tolist() == [[1, 1, 3], [2, 2, 3]]
    assert np.array(Differences.of([table[:1]]).ranks()).tolist() == [[1] * 3, [3] * 3]
    assert Differences.of([table[:1]]).could_be_best().all()


def normal(rng, shape):
    return rng.normal(0, np.linspace(1, 4, shape[1]), shape)


def collapses(rng, shape):
    """One run in five loses 20 points."""
    return rng.normal(size=shape) - 20 * (rng.random(shape) < 0.2) + 4


@pytest.mark.parametrize("noise", [normal, collapses])
@pytest.mark.parametrize("seeds", [[3], [10], [10, 10, 10, 5]])
@pytest.mark.parametrize("spacing", [1e-3, 1])
def test_ranks_and_ties_for_best_have_their_stated_error_rate(noise, seeds, spacing):
    """Agent k truly has place k + 1. All agents share each seed's luck, as they share its data."""
    rng, places, wrong = np.random.default_rng(0), np.arange(1, 9), []
    for _ in range(1000):
        tasks = [rng.normal(0, 20, (n, 1)) + noise(rng, (n, 8)) - spacing * places for n in seeds]
        found = Differences.of(tasks)
        first, last = found.ranks()
        wrong.append([((places < first) | (places > last)).any(), not found.could_be_best()[0]])
    assert (np.mean(wrong, axis=0) <= 0.065).all()  # 5%, and two standard errors


def test_pairing_finds_a_lead_that_the_seeds_luck_dwarfs():
    rng = np.random.default_rng(0)
    tasks = [rng.normal(0, 20, (10, 1)) + rng.normal([4, 2, 0], size=(10, 3)) for _ in range(3)]
    assert np.array(Differences.of(tasks).ranks()).tolist() == [[1, 2, 3]] * 2
