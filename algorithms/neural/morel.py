"""MOReL: plan in a model that halts, with the lowest value, wherever it doesn't know."""

from collections.abc import Sequence

from torch import Tensor

from ...envs.coverage import pair_counts
from ...envs.policy import Policy, greedy
from ...envs.types import NonNegative
from ..agent import Pessimism, Run
from ..density import supported_scores
from ..linear.base import tabular_regression
from ..registry import register
from ..scales import Default
from ..tabular.base import finished
from ..tabular.model import Outcomes, neutral_value
from .ensemble import Prediction
from .model_based import Caution, ModelBasedAgent
from .parts import stacked

THRESHOLD = Default(finite=0.0, vectors=64.0, control=16.0)
_LEARNT_GRID = Pessimism("threshold", (64.0, 32.0, 16.0, 8.0, 4.0, 2.0, 1.0))


@register("morel")
class MOReL(ModelBasedAgent):
    """A halt pays V_min. On a finite task, it comes at pairs seen under `min_count` times.

    Elsewhere it comes where the models' disagreement is over `threshold` standard deviations above
    its mean on the log.
    """

    paper = "Kidambi, Rajeswaran, Netrapalli and Joachims 2020"
    pessimism = Pessimism(
        "min_count", (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0), _LEARNT_GRID, _LEARNT_GRID
    )

    min_count: NonNegative = 2.0
    threshold: NonNegative | None = None

    def plan_in_counts(self, run: Run) -> Policy:
        counts, floor = pair_counts(run.data), run.data.value_range(run.gamma)[0]
        model = Outcomes.of(run.data, run.gamma).likeliest(neutral_value(tabular_regression(run)))
        _, q = model.ending(counts < self.min_count, floor).plan()
        probs = greedy(supported_scores(q, counts, self.min_count), model.tolerance)
        return finished(run, model, probs, q, sampled=False)

    def caution(self, runs: Sequence[Run], on_log: Prediction) -> Caution:
        usual, deviations = on_log.disagreement, THRESHOLD.unless(self.threshold, runs[0].data)
        limit = (usual.mean(dim=1) + deviations * usual.std(dim=1))[:, None]
        floor = stacked([run.data.value_range(run.gamma)[:1] for run in runs], usual.device)

        def halted(prediction: Prediction, rewards: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
            unknown = prediction.disagreement > limit
            return floor.where(unknown, rewards), ends | unknown

        return halted
