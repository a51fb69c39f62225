"""Safe policy improvement: where a pair is rare, the behaviour's probability is kept."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ....envs.data.counts import pair_counts
from ....envs.data.dataset import Dataset
from ....envs.policy import Policy, greedy
from ....envs.types import Array
from ...agent import Pessimism, Run
from ...registry import register
from ...scoring import StochasticAgent
from ...solvers.counted_model import behavior_of, counted_model
from ...solvers.tabular_agent import TabularAgent, table_policy


@register("spibb")
class SPIBB(StochasticAgent, TabularAgent):
    """Safe policy improvement with baseline bootstrapping, Π_b-SPIBB (Laroche et al. 2019).

    It plans in the counted model, but rare pairs keep the behaviour's probability.

    https://arxiv.org/abs/1712.06924
    """

    paper = "Laroche, Trichelair and Tachet des Combes 2019"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism("min_count", (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0))

    #: The paper's N, the count under which a pair is rare. 0 plans freely, and `inf` clones.
    min_count: Annotated[float, Field(strict=True, ge=0)] = 3.0
    #: Whether the behaviour is estimated from counts or, as in the paper, given with the data.
    baseline: Literal["estimated", "known"] = "estimated"

    def refusal(self, data: Dataset) -> str | None:
        reason = super().refusal(data)
        if not reason and self.baseline == "known" and data.behavior_probs is None:
            return f"{self.name} needs the data's behavior_probs for a known baseline"
        return reason

    def train(self, run: Run) -> Policy:
        counts = pair_counts(run.data)
        model = counted_model(run)
        known = run.data.behavior_probs if self.baseline == "known" else None
        behavior, rare = behavior_of(counts) if known is None else known, counts < self.min_count
        free = np.where(rare, 0.0, behavior).sum(axis=1, keepdims=True)

        def improve(q: Array) -> Array:
            best = greedy(np.where(rare, -np.inf, q), model.tolerance)
            return np.where(rare, behavior, free * best)

        (probs, q), sampled = model.plan(improve), self.is_sampled(run.data)
        q = q if sampled else model.evaluate(greedy(probs))[0]
        return table_policy(run, model, probs, q, sampled=sampled)
