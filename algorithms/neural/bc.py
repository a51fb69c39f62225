"""Behaviour cloning: the control that ignores rewards."""

from collections.abc import Sequence

from gymnasium.spaces import Box, Discrete

from ...envs.policy import Policy
from ...envs.spaces import Kind
from ..agent import Run
from ..policies import SoftmaxPolicy
from ..registry import register
from .base import NeuralAgent
from .modules.builders import ContinuousKit
from .modules.losses import action_error, cloning_loss
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics


@register("bc")
class BC(NeuralAgent):
    """Behaviour cloning (Pomerleau 1988), the control that ignores rewards.

    It is scored by its likeliest or mean action, which removes the behaviour's exploration noise.

    https://papers.nips.cc/paper/1988/hash/812b4ba287f5ee0bc9d43bbf5bbe87fb-Abstract.html
    """

    paper = "Pomerleau 1988"
    action_spaces = (Discrete, Box)

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        valueless = dict.fromkeys(("target_rate", "reward_scale"), "it learns no values")
        return super().unused_settings(kind) | valueless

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
