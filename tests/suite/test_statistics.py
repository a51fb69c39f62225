import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pessibench.suite.statistics import iqm, with_interval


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
