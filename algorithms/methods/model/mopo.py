"""MOPO: plan in a model whose rewards are lowered by its uncertainty."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from torch import Tensor

from ....envs.data.counts import pair_counts
from ....envs.data.dataset import Dataset
from ....envs.policy import Policy, greedy
from ....envs.types import NonNegative
from ...agent import Pessimism, Run
from ...neural.learners.in_model import CountingModelAgent, InModelState, SoftActorCriticInModel
from ...neural.model.dynamics import Prediction
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...registry import register
from ...scales import Default, horizon, reward_unit
from ...solvers.counted_model import counted_model
from ...solvers.linear.function_class import tabular_regression
from ...solvers.linear.iteration import backup_noise
from ...solvers.tabular_agent import table_policy

PENALTY_SCALE = Default(finite=1.0, vectors=0.001, control=0.2)
_UNSEEN_COUNT = 0.25


class _MOPO(SoftActorCriticInModel):
    def calibrate(self, on_log: Prediction, settings: Settings) -> Tensor:
        """λ."""
        usual = on_log.largest_deviation.mean(dim=1, keepdim=True)
        lam: Tensor = settings.mean_penalty[:, None] / usual
        return lam

    def penalise(
        self, state: InModelState, rows: Batch, prediction: Prediction, settings: Settings
    ) -> Batch:
        penalty = state.calibration * prediction.largest_deviation
        return rows._replace(rewards=rows.rewards - penalty)


@register("mopo")
class MOPO(CountingModelAgent):
    """Model-based offline policy optimisation (Yu et al. 2020).

    The model's reward is r − λ u(s, a). On a finite task u is 1/√count, and elsewhere it is the
    largest deviation that any model predicts.

    https://arxiv.org/abs/2005.13239
    """

    paper = "Yu et al. 2020"
    pessimism_kind = "model"
    pessimism = Pessimism(
        "penalty_scale",
        (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0),
        vectors=Pessimism("penalty_scale", (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 1.0)),
        control=Pessimism("penalty_scale", (0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1.0)),
    )
    sampled_on = ("vectors",)
    planning_settings = ("penalty_scale",)

    #: On a finite task, λ over the noise of a backup. Elsewhere, the mean penalty on the log, in
    #: widths of the reward range.
    penalty_scale: Annotated[NonNegative | None, PENALTY_SCALE] = None

    def solve(self, run: Run) -> Policy:
        regression = tabular_regression(run)
        model = counted_model(run)
        lam = PENALTY_SCALE.resolve(self.penalty_scale, run.data) * backup_noise(regression)
        counts = pair_counts(run.data)
        # The model ends at an unseen pair. Paid once, its penalty would be a way out of the rest.
        steps = np.where(counts > 0, 1.0, horizon(run.data, run.gamma))
        penalty = lam * steps / np.sqrt(np.maximum(counts, _UNSEEN_COUNT))
        _, q = replace(model, rewards=model.rewards - penalty).plan()
        return table_policy(run, model, greedy(q - model.barred, model.tolerance), q, sampled=False)

    def learner(self, data: Dataset) -> Learner[Any]:
        return _MOPO()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        scale = PENALTY_SCALE.resolve(self.penalty_scale, run.data)
        mean_penalty = scale * reward_unit(run.data) / settings["reward_unit"]
        return settings | {"penalty_scale": scale, "mean_penalty": mean_penalty}
