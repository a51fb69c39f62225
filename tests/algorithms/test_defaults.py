"""The defaults are what the committed development runs say, by one rule for every agent."""

import json

import pandas as pd
import pytest

from cases import ROOT
from pessibench.algorithms.linear import bcp, pevi
from pessibench.algorithms.neural import bcq, cql

DEFAULTS = {
    "bcp": bcp.LAM_SCALE,
    "pevi": pevi.BETA_SCALE,
    "cql": cql.ALPHA_SCALE,
    "bcq": bcq.THRESHOLD,
}


@pytest.mark.parametrize("observations", ["finite", "vectors"])
@pytest.mark.parametrize("method", DEFAULTS)
def test_a_default_has_the_best_mean_over_development_tasks(method, observations):
    runs = pd.read_csv(ROOT / "results" / "defaults" / "runs.csv")
    vectors = runs["task"].str.match("cartpole|acrobot")
    runs = runs[(runs["method"] == method) & (vectors == (observations == "vectors"))]
    means = runs.groupby(["params", "task"])["score"].mean().groupby("params").mean()
    assert len(means) == 7
    assert runs["seed"].min() >= 1000
    assert [*json.loads(means.idxmax()).values()] == [getattr(DEFAULTS[method], observations)]
