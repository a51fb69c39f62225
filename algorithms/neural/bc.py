"""Behaviour cloning: the control that ignores rewards."""

from collections.abc import Sequence

from torch import Tensor

from ...envs.policy import Policy
from ..agent import Run
from ..policies import SoftmaxPolicy
from ..registry import register
from .base import NeuralAgent, Plan
from .q_learning import at
from .replay import Batch
from .trainer import Learner, Metrics, Optimiser


def cloning_loss(logits: Tensor, actions: Tensor) -> Tensor:
    """mean −log p(a | s). logits (M, B, A); actions (M, B); the result (M,)."""
    return -at(logits.log_softmax(dim=-1), actions).mean(dim=-1)


@register("bc")
class BC(NeuralAgent):
    """Scored by its likeliest action, which removes the behaviour's exploration noise."""

    paper = "Pomerleau 1988"

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _DiscreteBC(self, runs, plan)


class _DiscreteBC(Learner):
    def __init__(self, agent: BC, runs: Sequence[Run], plan: Plan) -> None:
        self.space = runs[0].data.observation_space
        self.logits = agent.scorer(runs, plan, "behavior")
        self.optimiser = Optimiser([self.logits], plan.learning_rate)
        self.annealed = [self.optimiser]

    def update(self, batch: Batch) -> Metrics:
        loss = cloning_loss(self.logits(batch.observations), batch.actions)
        self.optimiser.descend(loss)
        return {"loss": loss}

    def policy(self, member: int) -> Policy:
        return SoftmaxPolicy(self.space, self.logits.member(member).predict, None, sampled=False)
