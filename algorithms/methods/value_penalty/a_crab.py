"""A-Crab on tables, where the game between its actor and its critic is one linear program.

With μ the log's shares of the pairs and δ = f − r − γ f(s′, π), the game is

    max over π of min over f of  E_μ[f(s, π) − f(s, a)] + β max over 0 ≤ w ≤ C of |E_μ[w δ]|.

Its dual is the flow z with the highest ⟨z, r⟩, where 1 − a ≤ z/μ ≤ 1 + b and a + b ≤ βC. The flow
starts where the log's own does. As f is held to the value range, more can enter at the price V_max,
and any can leave for V_min.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ....envs.policy import Policy
from ....envs.types import Array, Positive
from ...agent import Pessimism, Run
from ...registry import register
from ...scoring import StochasticAgent
from ...solvers.counted_model import Model, TransitionCounts, behavior_of
from ...solvers.tabular_agent import TabularAgent, table_policy

_BETA = 2.0  # the paper's


def best_ratios(model: Model, shares: Array, reach: float, ends: tuple[float, float]) -> Array:
    """z/μ (S, A), for the shares μ and for βC = `reach`."""
    (states, actions), seen, width = shares.shape, np.flatnonzero(shares), ends[1] - ends[0] or 1.0
    mu, eye = shares.flat[seen] / shares.max(), sparse.eye_array(states, format="csr")
    outflow = eye[seen // actions] - model.gamma * model.moves[seen]
    rewards = (model.rewards.flat[seen] - ends[0] * outflow.sum(axis=1)) / width
    balance, each, ones = outflow.T * mu, sparse.eye_array(len(seen)), np.ones((len(seen), 1))
    # The unknowns are z/μ − 1, the flow that enters, and b. All that is left of βC goes to a.
    rows: Any = [[balance, -eye, None], [each, None, -ones], [-each, None, ones]]
    found = linprog(
        np.concatenate([-rewards * mu, np.ones(states), [0]]),
        A_ub=sparse.block_array(rows),
        b_ub=np.append(np.zeros(states + len(seen)), np.full(len(seen), reach)),
        bounds=[(-1, None)] * len(seen) + [(0, None)] * states + [(0, reach)],
    )
    if found.x is None:
        raise ArithmeticError(f"a-crab's linear program failed: {found.message}")
    ratios = np.zeros_like(shares)
    ratios.flat[seen] = (1 + found.x[: len(seen)]).clip(min=0)
    return ratios


@register("a-crab")
class ACrab(StochasticAgent, TabularAgent):
    """The actor-critic regularised by average Bellman error (Zhu et al. 2023).

    It is ATAC with the largest weighted mean of the Bellman residuals in place of their square.

    https://arxiv.org/abs/2301.12714
    """

    paper = "Zhu, Rashidinejad and Jiao 2023"
    pessimism_kind = "value penalty"
    pessimism = Pessimism("max_weight", (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1))
    most_states = 1000

    #: C, the largest importance weight. A smaller one keeps closer to the behaviour.
    max_weight: Positive = 3.0

    def train(self, run: Run) -> Policy:
        transitions = TransitionCounts.of(run.data, run.gamma)
        counts, ends = transitions.totals(transitions.counts), run.data.value_range(run.gamma)
        model = transitions.maximum_likelihood(ends[0])
        # Where no flow passes, any policy is as good, and the behaviour's is taken.
        ratios = best_ratios(model, counts, _BETA * self.max_weight, ends).round(6) + 1e-9
        probs = behavior_of(counts * ratios + 1e-30 * np.equal(model.barred, 0))
        q, _ = model.evaluate(probs)
        return table_policy(run, model, probs, q, sampled=self.is_sampled(run.data))
