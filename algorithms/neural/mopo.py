"""MOPO: plan in a model whose rewards are lowered by its uncertainty."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from ...envs.coverage import pair_counts
from ...envs.policy import Policy, greedy
from ...envs.types import NonNegative
from ..agent import Pessimism, Run
from ..linear.base import tabular_regression
from ..linear.iteration import backup_noise
from ..registry import register
from ..scales import Default, horizon, reward_unit
from ..tabular.base import finished
from ..tabular.model import Outcomes, neutral_value
from .ensemble import Prediction
from .model_based import Caution, ModelBasedAgent
from .parts import stacked

PENALTY_SCALE = Default(finite=1.0, vectors=0.003, control=0.01)
_UNSEEN_COUNT = 0.25
_LEARNT_GRID = Pessimism("penalty_scale", (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0))


@register("mopo")
class MOPO(ModelBasedAgent):
    """The reward is r − λ u(s, a).

    On a finite task u is 1/√count, and λ is `penalty_scale` times the noise of a backup. Elsewhere
    u is the largest predicted deviation, and λ makes its mean on the log `penalty_scale` times the
    width of the reward range.
    """

    paper = "Yu et al. 2020"
    pessimism = Pessimism(
        "penalty_scale", (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0), _LEARNT_GRID, _LEARNT_GRID
    )

    penalty_scale: NonNegative | None = None

    def plan_in_counts(self, run: Run) -> Policy:
        regression = tabular_regression(run)
        model = Outcomes.of(run.data, run.gamma).likeliest(neutral_value(regression))
        lam = PENALTY_SCALE.unless(self.penalty_scale, run.data) * backup_noise(regression)
        counts = pair_counts(run.data)
        # The model ends at an unseen pair. Paid once, its penalty would be a way out of the rest.
        steps = np.where(counts > 0, 1.0, horizon(run.data, run.gamma))
        penalty = lam * steps / np.sqrt(np.maximum(counts, _UNSEEN_COUNT))
        _, q = replace(model, rewards=model.rewards - penalty).plan()
        return finished(run, model, greedy(q, model.tolerance), q, sampled=False)

    def caution(self, runs: Sequence[Run], on_log: Prediction) -> Caution:
        usual = on_log.largest_deviation.mean(dim=1, keepdim=True)
        sizes = [
            [PENALTY_SCALE.unless(self.penalty_scale, run.data) * reward_unit(run.data)]
            for run in runs
        ]
        lam = stacked(sizes, usual.device) / usual

        def penalised(
            prediction: Prediction, rewards: Tensor, ends: Tensor
        ) -> tuple[Tensor, Tensor]:
            return rewards - lam * prediction.largest_deviation, ends

        return penalised
