"""MOReL: plan in a model that halts, with the lowest value, wherever it doesn't know."""

from typing import Annotated, Any

import torch
from torch import Tensor

from ....envs.data.counts import pair_counts
from ....envs.data.dataset import Dataset
from ....envs.policy import Policy, greedy
from ....envs.spaces import Kind
from ....envs.types import Count, NonNegative
from ...agent import Pessimism, Run
from ...neural.learners.in_model import CountingModelAgent, InModelState, SoftActorCriticInModel
from ...neural.model.dynamics import Prediction
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register
from ...scales import Default
from ...solvers.counted_model import counted_model
from ...solvers.density import supported_scores
from ...solvers.tabular_agent import table_policy

THRESHOLD = Default(finite=0.0, vectors=8.0, control=8.0)


class _MOReL(SoftActorCriticInModel):
    def calibrate(self, on_log: Prediction, settings: Settings) -> Tensor:
        """The disagreement above which a pair is unknown."""
        usual = on_log.disagreement
        limit: Tensor = usual.mean(dim=1) + settings.threshold * usual.std(dim=1)
        return limit[:, None]

    def penalise(
        self, state: InModelState, rows: Batch, prediction: Prediction, settings: Settings
    ) -> Batch:
        unknown = prediction.disagreement > state.calibration
        return rows._replace(
            rewards=torch.where(unknown, settings.v_min[:, None], rows.rewards),
            discounts=rows.discounts.masked_fill(unknown, 0),
            terminals=rows.terminals.masked_fill(unknown, 1),
        )


@register("morel")
class MOReL(CountingModelAgent):
    """Model-based offline reinforcement learning (Kidambi et al. 2020).

    At a state and action that the model doesn't know, the episode halts and pays V_min.

    https://arxiv.org/abs/2005.05951
    """

    paper = "Kidambi, Rajeswaran, Netrapalli and Joachims 2020"
    pessimism_kind = "model"
    pessimism = Pessimism(
        "min_count",
        (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0),
        vectors=Pessimism("threshold", (1024.0, 256.0, 64.0, 16.0, 8.0, 4.0, 1.0)),
        control=Pessimism("threshold", (256.0, 64.0, 32.0, 16.0, 8.0, 4.0, 1.0)),
    )
    sampled_on = ("vectors",)
    planning_settings = ("min_count",)

    #: On a finite task, a pair is unknown if it was seen fewer times than this.
    min_count: NonNegative = 3.0
    #: Elsewhere, it is unknown if the models' disagreement is this many standard deviations above
    #: its mean on the log.
    threshold: Annotated[NonNegative | None, THRESHOLD] = None
    #: The length of a rollout. Short ones end before a fall, so the critic never learns of it.
    horizon: Count = 30

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        uncounted = {} if kind == "finite" else {"min_count": "the task is not finite"}
        return super().unused_settings(kind) | uncounted

    def solve(self, run: Run) -> Policy:
        counts, floor = pair_counts(run.data), run.data.value_range(run.gamma)[0]
        model = counted_model(run)
        _, q = model.ending(counts < self.min_count, floor).plan()
        probs = greedy(supported_scores(q, counts - model.barred, self.min_count), model.tolerance)
        return table_policy(run, model, probs, q, sampled=False)

    def learner(self, data: Dataset) -> Learner[Any]:
        return _MOReL()

    def settings_for(self, run: Run) -> dict[str, Any]:
        threshold = THRESHOLD.resolve(self.threshold, run.data)
        return super().settings_for(run) | {"threshold": threshold}
