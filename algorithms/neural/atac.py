"""ATAC: the critic is pessimistic about how much better the actor is than the behaviour."""

from collections.abc import Sequence

from torch import Tensor

from ...envs.types import NonNegative
from ..agent import Pessimism, Run
from ..registry import register
from ..scales import Default
from .adversarial import Game, GameAgent
from .training.config import Plan
from .training.replay import Batch
from .training.trainer import Learner

BETA = Default(finite=16.0, vectors=16.0, control=1.0)


def atac_loss(chosen: Tensor, logged: Tensor, error: Tensor, beta: float) -> Tensor:
    """(mean[f(s, π) − f(s, a)] + β E) / max(β, 1), summed over critics.

    chosen and logged (K, M, B); error E (K, M); the result (M,).
    """
    return ((chosen - logged).mean(dim=-1) + beta * error).sum(dim=0) / max(beta, 1.0)


@register("atac")
class ATAC(GameAgent):
    """The adversarially trained actor-critic (Cheng et al. 2022).

    The critic minimises the actor's lead over the logged actions, plus β times its Bellman error.

    https://arxiv.org/abs/2202.02446
    """

    paper = "Cheng, Xie, Jiang and Agarwal 2022"
    pessimism = Pessimism("beta", (256.0, 64.0, 16.0, 4.0, 1.0, 0.25, 0.0625))
    actor_share = Default(finite=1.0, vectors=0.1, control=0.01)

    #: β. At 0 rewards are ignored, and the actor imitates. By default it is 16, or 1 with
    #: continuous actions.
    beta: NonNegative | None = None

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _ATAC(self, runs, plan)


class _ATAC(Game):
    def __init__(self, agent: ATAC, runs: Sequence[Run], plan: Plan) -> None:
        super().__init__(agent, runs, plan, critics=2)
        self.beta = BETA.resolve(agent.beta, runs[0].data)

    def critic_loss(self, batch: Batch) -> Tensor:
        logged, error = self.surrogate(batch)
        if self.phase == "warm":
            return min(self.beta, 1.0) * error.sum(dim=0)
        chosen = self.critics(batch.observations, self.actions_at(batch.observations, batch, 0))
        return atac_loss(chosen, logged, error, self.beta)
