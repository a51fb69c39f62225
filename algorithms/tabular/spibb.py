"""Safe policy improvement: where a pair is rare, the behaviour's probability is kept."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ...envs.coverage import pair_counts
from ...envs.policy import Policy, greedy
from ...envs.types import Array
from ..agent import Pessimism, Run
from ..linear.base import tabular_regression
from ..registry import register
from .base import TabularAgent, finished
from .model import Outcomes, behavior_of, neutral_value


@register("spibb")
class SPIBB(TabularAgent):
    """Π_b-SPIBB. `min_count` is N: 0 plans freely in the counted model, and `inf` clones."""

    paper = "Laroche, Trichelair and Tachet des Combes 2019"
    pessimism = Pessimism("min_count", (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0))

    min_count: Annotated[float, Field(strict=True, ge=0)] = 3.0

    def train(self, run: Run) -> Policy:
        counts = pair_counts(run.data)
        model = Outcomes.of(run.data, run.gamma).likeliest(neutral_value(tabular_regression(run)))
        behavior, rare = behavior_of(counts), counts < self.min_count
        free = np.where(rare, 0.0, behavior).sum(axis=1, keepdims=True)

        def improve(q: Array) -> Array:
            best = greedy(np.where(rare, -np.inf, q), model.tolerance)
            return np.where(rare, behavior, free * best)

        return finished(run, model, *model.plan(improve))
