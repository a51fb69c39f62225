"""Conservative Q-learning: values are pushed down everywhere, and up at the logged actions."""

import math
from collections.abc import Sequence

from torch import Tensor

from ...envs.policy import Policy
from ...envs.types import NonNegative, Probability
from ..agent import Pessimism, Run
from ..linear.iteration import backup_noise
from ..registry import register
from ..scales import Default
from .base import NeuralAgent, Plan
from .networks import stacked
from .q_learning import QFunction, at
from .replay import Batch
from .trainer import Learner, Metrics, Optimiser

ALPHA_SCALE = Default(finite=0.3, continuous=30.0)


def cql_loss(q: Tensor, actions: Tensor, backups: Tensor, alpha: Tensor) -> Tensor:
    """mean[½ (Q(s, a) − y)² + α (logsumexp Q(s, ·) − Q(s, a))].

    q (M, B, A); actions and backups y (M, B); alpha and the result (M,).
    """
    taken = at(q, actions)
    gap = -at(q.log_softmax(dim=-1), actions)
    return 0.5 * (taken - backups).square().mean(dim=-1) + alpha * gap.mean(dim=-1)


@register("cql")
class CQL(NeuralAgent):
    """`alpha` is α, for rewards divided by the width of their range.

    Left out, it is `alpha_scale` σ √(d/n), with σ and d measured just as they are for `bcp`.
    """

    paper = "Kumar, Zhou, Tucker and Levine 2020"
    pessimism = Pessimism("alpha_scale", (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0))

    alpha: NonNegative | None = None
    alpha_scale: NonNegative | None = None
    target_rate: Probability = 0.05

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _DiscreteCQL(self, runs, plan)

    def alpha_for(self, run: Run) -> float:
        if self.alpha is not None:
            return self.alpha
        regression = self.regression(run)
        noise = backup_noise(regression) / regression.reward_unit
        scale = ALPHA_SCALE.unless(self.alpha_scale, run.data)
        return scale * noise / math.sqrt(regression.samples_per_dimension)


class _DiscreteCQL(Learner):
    def __init__(self, agent: CQL, runs: Sequence[Run], plan: Plan) -> None:
        self.q = QFunction(agent.scorer(runs, plan, "q"), runs, agent.target_rate)
        self.alpha = stacked([agent.alpha_for(run) for run in runs], self.q.network.flat.device)
        self.optimiser = Optimiser([self.q.network], plan.learning_rate)
        self.annealed = [self.optimiser]

    def update(self, batch: Batch) -> Metrics:
        next_actions = self.q(batch.next_observations, frozen=True).argmax(dim=-1)
        backups = self.q.backup(batch, next_actions)
        loss = cql_loss(self.q(batch.observations), batch.actions, backups, self.alpha)
        self.optimiser.descend(loss)
        self.q.refresh_target()
        return {"loss": loss}

    def policy(self, member: int) -> Policy:
        return self.q.policy(member)
