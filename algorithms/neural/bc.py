"""Behaviour cloning: the control that ignores rewards."""

from collections.abc import Sequence

from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ...envs.policy import Policy
from ..agent import Run
from ..policies import SoftmaxPolicy
from ..registry import register
from .base import NeuralAgent
from .kits import ContinuousKit
from .optimiser import Optimiser
from .plan import Plan
from .q_learning import at
from .replay import Batch
from .trainer import Learner, Metrics


def cloning_loss(logits: Tensor, actions: Tensor) -> Tensor:
    """mean −log p(a | s). logits (M, B, A); actions (M, B); the result (M,)."""
    return -at(logits.log_softmax(dim=-1), actions).mean(dim=-1)


def action_error(chosen: Tensor, actions: Tensor) -> Tensor:
    """The mean squared difference, over rows and coordinates. From (M, B, d) to (M,)."""
    return (chosen - actions).square().mean(dim=(-2, -1))


@register("bc")
class BC(NeuralAgent):
    """Scored by its likeliest or mean action, which removes the behaviour's exploration noise."""

    paper = "Pomerleau 1988"
    action_spaces = (Discrete, Box)

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        if isinstance(runs[0].data.action_space, Box):
            return _ContinuousBC(ContinuousKit(runs, plan))
        return _DiscreteBC(self, runs, plan)


class _DiscreteBC(Learner):
    def __init__(self, agent: BC, runs: Sequence[Run], plan: Plan) -> None:
        self.space = runs[0].data.observation_space
        self.logits = agent.scorer(runs, plan, "behavior")
        self.optimiser = Optimiser([self.logits], plan.learning_rate)
        self.annealed = (self.optimiser,)

    def update(self, batch: Batch) -> Metrics:
        loss = cloning_loss(self.logits(batch.observations), batch.actions)
        self.optimiser.descend(loss)
        return {"actor_loss": loss}

    def policy(self, member: int) -> Policy:
        return SoftmaxPolicy(self.space, self.logits.member(member).predict, None, sampled=False)


class _ContinuousBC(Learner):
    def __init__(self, kit: ContinuousKit) -> None:
        self.kit = kit
        self.actor = kit.deterministic_actor()
        self.optimiser = Optimiser([self.actor.network], kit.plan.learning_rate)
        self.annealed = (self.optimiser,)

    def update(self, batch: Batch) -> Metrics:
        batch = self.kit.prepared(batch)
        loss = action_error(self.actor(batch.observations), batch.actions)
        self.optimiser.descend(loss)
        return {"actor_loss": loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.actor, None)
