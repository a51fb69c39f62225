from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pessibench.suite.analysis.statistics import (
    expected_best,
    iqm,
    mean,
    mean_height,
    shares_above,
    wins,
    with_interval,
    worst_decile,
)


@given(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=30), st.integers(0, 5))
def test_the_iqm_is_scipys_trimmed_mean_of_what_is_not_missing(scores, missing):
    padded = np.array([np.nan] * missing + scores)
    assert iqm(padded) == pytest.approx(stats.trim_mean(scores, 0.25), abs=1e-9)


def test_the_interval_agrees_with_scipys_bootstrap():
    scores = np.random.default_rng(0).normal(50, 10, size=20)
    expected = stats.bootstrap(
        [scores], lambda x, axis: stats.trim_mean(x, 0.25, axis=axis), method="percentile", rng=0
    ).confidence_interval
    assert with_interval(iqm, [scores[:, None]])[1:] == pytest.approx(expected, abs=0.4)


def test_seeds_are_resampled_and_not_their_levels():
    seeds = np.array([0.0, 0, 0, 100, 100])[:, None]
    _, low, high = with_interval(iqm, [np.tile(seeds, 40)])
    assert (low, high) == (0, 100)


def test_tasks_are_strata():
    assert with_interval(iqm, [np.zeros((4, 1)), np.full((4, 1), 100.0)]) == (50, 50, 50)


def test_one_seed_gives_no_interval():
    estimate, low, high = with_interval(iqm, [np.array([[1.0, 2, 6]])])
    assert estimate == 3
    assert np.isnan([low, high]).all()


def test_the_summaries_of_eleven_scores_worked_by_hand():
    scores = np.array([-50.0, 0, 10, 20, 30, 40, 50, 60, 70, 80, 240, np.nan])
    assert (iqm(scores), mean(scores), worst_decile(scores)) == (40, 50, -25)
    assert shares_above(scores, [-60, 40, 240]) == pytest.approx([1, 5 / 11, 0])


def test_the_means_interval_is_over_seeds():
    assert with_interval(mean, [np.array([[0.0], [0], [0], [100], [100]])]) == (40, 0, 80)


def test_a_tie_is_half_a_win():
    assert wins(np.array([1.0, 2, 3 + 1e-9]), np.array([2.0, 1, 3])).tolist() == [0, 1, 0.5]


def test_the_area_weighs_each_stretch_by_its_width():
    assert mean_height(np.array([0.0, 1, 4]), np.array([0.0, 100, 100])) == (50 + 300) / 4


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=7))
def test_the_expected_best_is_the_mean_over_every_subset(scores):
    sizes = range(1, len(scores) + 1)
    means = [np.mean([max(tried) for tried in combinations(scores, k)]) for k in sizes]
    assert expected_best(np.array(scores)) == pytest.approx(means, abs=1e-9)


@pytest.mark.parametrize(("seeds", "least", "most"), [(3, 0.65, 0.85), (20, 0.90, 0.98)])
def test_how_often_the_interval_covers_the_truth(seeds, least, most):
    """A seed's levels move together, as they do when they share data. The true IQM is 0."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        scores = rng.normal(size=(seeds, 1)) + rng.normal(0, 0.1, size=(seeds, 2))
        _, low, high = with_interval(iqm, [scores])
        covered.append(low <= 0 <= high)
    assert least <= np.mean(covered) <= most
