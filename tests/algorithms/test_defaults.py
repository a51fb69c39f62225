"""The defaults are what the committed development runs say, by one rule for every agent."""

import json

import pandas as pd
import pytest

from cases import ROOT, trap
from pessibench.algorithms import make_agent
from pessibench.algorithms.linear import bcp, bcp_constrained, mbs, pacle, pevi
from pessibench.algorithms.neural import bcq, cql, mopo, morel

BOTH = {
    "bcp": bcp.LAM_SCALE,
    "bcp-constrained": bcp_constrained.EPS_SCALE,
    "pacle": pacle.EPS_SCALE,
    "pevi": pevi.BETA_SCALE,
    "mbs": mbs.MIN_COUNT,
    "cql": cql.ALPHA_SCALE,
    "bcq": bcq.THRESHOLD,
    "mopo": mopo.PENALTY_SCALE,
}
ON_VECTORS = {name: default.vectors for name, default in BOTH.items()}
ON_VECTORS["morel"] = morel.THRESHOLD.vectors
ON_FINITE = {name: default.finite for name, default in BOTH.items()} | {
    agent.name: getattr(agent, agent.pessimism.parameter)
    for agent in map(make_agent, ("bcp-finite", "cppo", "spibb", "morel"))
}


def best_first(method, vectors):
    runs = pd.read_csv(ROOT / "results" / "defaults" / "runs.csv")
    runs = runs[
        (runs["method"] == method) & (runs["task"].str.match("cartpole|acrobot") == vectors)
    ]
    means = runs.groupby(["params", "task"])["score"].mean().groupby("params").mean()
    assert len(means) == 7
    assert runs["seed"].min() >= 1000
    return [json.loads(params) for params in means.sort_values(ascending=False).index]


@pytest.mark.parametrize("method", ON_VECTORS)
def test_on_vectors_a_default_has_the_best_mean_over_development_tasks(method):
    assert [*best_first(method, vectors=True)[0].values()] == [ON_VECTORS[method]]


@pytest.mark.parametrize("method", ON_FINITE)
def test_on_finite_tasks_it_is_the_best_that_avoids_the_trap(method):
    def is_safe(setting):
        return make_agent(method, **setting).fit(trap()).probs([0])[0, 0] > 0.9

    chosen = next(filter(is_safe, best_first(method, vectors=False)))
    assert [*chosen.values()] == [ON_FINITE[method]]
