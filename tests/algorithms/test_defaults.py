"""The defaults are what the committed development run says, by one rule for every agent."""

from functools import cache

import pandas as pd
import pytest

from cases import ROOT, avoids_trap
from pessibench.algorithms import make_agent
from pessibench.algorithms.linear import bcp, bcp_constrained, mbs, pacle, pevi
from pessibench.algorithms.neural import atac, bcq, cql, mopo, morel
from pessibench.algorithms.neural import bcp as neural_bcp
from pessibench.algorithms.registry import AGENTS

BOTH = {
    "bcp": bcp.LAM_SCALE,
    "bcp-constrained": bcp_constrained.EPS_SCALE,
    "pacle": pacle.EPS_SCALE,
    "bcp-neural": neural_bcp.LAM_SCALE,
    "atac": atac.BETA,
    "pevi": pevi.BETA_SCALE,
    "mbs": mbs.MIN_COUNT,
    "cql": cql.ALPHA_SCALE,
    "bcq": bcq.THRESHOLD,
    "mopo": mopo.PENALTY_SCALE,
}
DEFAULTS = {
    **{(name, kind): getattr(BOTH[name], kind) for name in BOTH for kind in ("finite", "vectors")},
    **{
        (agent.name, "finite"): getattr(agent, agent.pessimism.parameter)
        for agent in map(make_agent, ("bcp-finite", "cppo", "spibb", "morel"))
    },
    ("morel", "vectors"): morel.THRESHOLD.vectors,
}
TIE = 1.0  # in points


@cache
def development_runs():
    runs = pd.read_csv(ROOT / "results" / "defaults" / "runs.csv")
    assert runs["seed"].min() >= 1000
    assert runs["score"].notna().all()
    forms = {form: runs[f"{form}_score"].fillna(runs["score"]) for form in ("greedy", "sampled")}
    kind = runs["task"].str.endswith("-dev").map({True: "finite", False: "vectors"})
    return runs.assign(**forms, kind=kind, setting=runs["setting"].fillna(""))


def means_by_setting(method, kind):
    """Its mean over tasks at each setting, in whichever form of scoring reaches the higher one."""
    runs = development_runs().query("method == @method and kind == @kind")
    means = (
        runs.groupby(["setting", "task"])[["greedy", "sampled"]].mean().groupby("setting").mean()
    )
    return means[means.max().idxmax()]


def chosen(method, kind):
    """The middle of the values that tie for the best, or the more pessimistic of two middles."""
    pessimism, means = AGENTS[method].pessimism.on(kind), means_by_setting(method, kind)
    scores = {value: means[f"{pessimism.parameter}={value:g}"] for value in pessimism.grid}
    while True:
        tied = [value for value, score in scores.items() if score > max(scores.values()) - TIE]
        value = tied[len(tied) // 2]
        agent = make_agent(method, **{pessimism.parameter: value})
        if kind != "finite" or avoids_trap(agent):
            return value
        del scores[value]


@pytest.mark.parametrize(("method", "kind"), DEFAULTS)
def test_a_default_is_the_rules_choice_and_inside_its_grid(method, kind):
    assert DEFAULTS[method, kind] == chosen(method, kind)
    assert DEFAULTS[method, kind] in AGENTS[method].pessimism.on(kind).grid[1:-1]


@pytest.mark.parametrize(("method", "kind"), [*DEFAULTS, ("bc", "finite"), ("bc", "vectors")])
def test_an_agent_is_scored_in_the_form_that_did_better(method, kind):
    is_sampled = kind in getattr(AGENTS[method], "sampled_on", ())
    assert means_by_setting(method, kind).name == ("sampled" if is_sampled else "greedy")


def test_every_agent_had_the_same_cells_and_seven_values():
    runs = development_runs().query("method != 'bc'")
    counts = runs.groupby(["kind", "method"]).agg(
        runs=("seed", "size"), values=("setting", "nunique")
    )
    assert (counts["runs"].groupby("kind").nunique() == 1).all()
    assert (counts["values"] == 7).all()
