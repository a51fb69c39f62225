"""Batch-constrained Q-learning: only actions that the behaviour is likely to take count."""

import math
from collections.abc import Sequence

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor
from torch.nn.functional import huber_loss

from ...envs.data.dataset import Dataset
from ...envs.policy import Policy
from ...envs.spaces import Kind
from ...envs.types import Array, Count, Probability
from ..agent import Pessimism, Run
from ..registry import register
from ..scales import Default
from .base import NeuralAgent, Widths
from .bcq_continuous import ContinuousBCQ
from .modules.builders import ContinuousKit
from .modules.losses import cloning_loss
from .modules.q_learning import QFunction, at
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

THRESHOLD = Default(finite=0.3, vectors=0.02)
_LOGIT_PENALTY = 0.01


def allowed_actions(logits: Tensor, threshold: float) -> Tensor:
    """Where p(a | s) ≥ threshold · max p(· | s). logits and the result (…, A)."""
    floor = math.log(threshold) if threshold else -math.inf
    return logits >= logits.amax(dim=-1, keepdim=True) + floor


def bcq_loss(q: Tensor, logits: Tensor, actions: Tensor, backups: Tensor) -> Tensor:
    """mean[Huber(Q(s, a) − y) − log p(a | s)] + 0.01 mean logit².

    q and logits (M, B, A); actions and backups y (M, B); the result (M,).
    """
    temporal_difference = huber_loss(at(q, actions), backups, reduction="none").mean(dim=-1)
    penalty = _LOGIT_PENALTY * logits.square().mean(dim=(-2, -1))
    return temporal_difference + cloning_loss(logits, actions) + penalty


@register("bcq")
class BCQ(NeuralAgent):
    """Batch-constrained Q-learning (Fujimoto et al. 2019), which backs up only likely actions.

    Discrete actions: https://arxiv.org/abs/1910.01708
    Continuous actions: https://arxiv.org/abs/1812.02900
    """

    paper = "Fujimoto, Conti, Ghavamzadeh and Pineau 2019"
    pessimism = Pessimism(
        "threshold",
        (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7),
        control=Pessimism("perturbation", (0.8, 0.4, 0.2, 0.1, 0.05, 0.02, 0.0)),
    )
    action_spaces = (Discrete, Box)

    #: A discrete action counts if the behaviour takes it with at least this share of its top
    #: probability. 0 is double Q-learning, and 1 is cloning. By default it is 0.3 on finite tasks,
    #: and 0.02 on vectors.
    threshold: Probability | None = None
    #: How far a continuous action from the VAE may be moved, where actions span [−1, 1].
    perturbation: Probability = 0.05
    #: The number of actions drawn from the VAE for each backup.
    samples: Count = 10
    #: The number drawn when the finished policy acts.
    acting_samples: Count = 100
    #: The widths of the VAE's hidden layers. By default they are `hidden`.
    vae_hidden: Widths | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind)
        if kind == "control":
            return unused | {"threshold": "the actions are continuous"}
        names = "perturbation", "samples", "acting_samples", "vae_hidden"
        return unused | dict.fromkeys(names, "the actions are discrete")

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        if isinstance(runs[0].data.action_space, Box):
            kit = ContinuousKit(runs, plan)
            return ContinuousBCQ(
                kit, self.perturbation, self.samples, self.acting_samples, self.vae_hidden
            )
        return _DiscreteBCQ(self, runs, plan)

    def actions_a_row(self, data: Dataset) -> int:
        return self.samples if isinstance(data.action_space, Box) else 1


class _DiscreteBCQ(Learner):
    def __init__(self, agent: BCQ, runs: Sequence[Run], plan: Plan) -> None:
        self.runs = runs
        self.threshold = THRESHOLD.resolve(agent.threshold, runs[0].data)
        self.q = QFunction(agent.scorer(runs, plan, "q"), runs, plan)
        self.behavior = agent.scorer(runs, plan, "behavior")
        self.optimiser = Optimiser([self.q.network, self.behavior], plan.learning_rate)
        self.annealed = (self.optimiser,)

    def update(self, batch: Batch) -> Metrics:
        allowed = allowed_actions(
            self.behavior(batch.next_observations, frozen=True), self.threshold
        )
        next_q = self.q(batch.next_observations, frozen=True)
        backups = self.q.backup(batch, next_q.where(allowed, -math.inf).argmax(dim=-1))
        logits = self.behavior(batch.observations)
        # At one step's reward, Huber's corner would make outliers of all terminal rows.
        gain = self.q.scale.gain
        loss = bcq_loss(
            self.q(batch.observations) / gain[..., None], logits, batch.actions, backups / gain
        )
        self.optimiser.descend(loss)
        self.q.refresh_target()
        return {"critic_loss": loss}

    def policy(self, member: int) -> Policy:
        behavior, threshold = self.behavior.member(member), self.threshold

        def allowed(observations: Array) -> Array:
            return allowed_actions(
                torch.from_numpy(behavior.predict(observations)), threshold
            ).numpy()

        return self.q.policy(member, self.runs[member].data, allowed)
