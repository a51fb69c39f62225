"""Batch-constrained Q-learning: only actions that the behaviour is likely to take count."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from torch import Tensor
from torch.nn.functional import huber_loss

from ...envs.data.counts import pair_counts
from ...envs.data.dataset import Dataset
from ...envs.policy import Policy
from ...envs.spaces import Kind
from ...envs.types import Count, Probability
from ..agent import Pessimism, Run
from ..registry import register
from ..scales import Default
from ..tabular.q_learning import solve_q_learning
from ..tabular.softmax_fit import SoftmaxFit
from .base import CountingAgent, Widths
from .bcq_continuous import ContinuousBCQ
from .modules.actors import Actor
from .modules.bars import Bars, barred
from .modules.critics import Critics, DiscreteCritics, at
from .modules.losses import cloning_loss
from .modules.module import Network
from .training.config import Settings
from .training.learner import Learner, Metrics
from .training.replay import Batch
from .training.stack import Stack
from .training.train_state import TrainState, step_together

THRESHOLD = Default(finite=0.05, vectors=0.2)
_LOGIT_PENALTY = 0.01


def allowed_actions(logits: Tensor, log_threshold: Tensor) -> Tensor:
    """Where p(a | s) ≥ threshold · max p(· | s). logits and the result (M, B, A); the log (M,)."""
    return logits >= logits.amax(dim=-1, keepdim=True) + log_threshold[:, None, None]


def bcq_loss(q: Tensor, logits: Tensor, actions: Tensor, backups: Tensor) -> Tensor:
    """mean[Huber(Q(s, a) − y) − log p(a | s)] + 0.01 mean logit².

    q and logits (M, B, A); actions and backups y (M, B); the result (M,).
    """
    temporal_difference = huber_loss(at(q, actions), backups, reduction="none").mean(dim=-1)
    penalty = _LOGIT_PENALTY * logits.square().mean(dim=(-2, -1))
    return temporal_difference + cloning_loss(logits, actions) + penalty


@dataclass(frozen=True, eq=False)
class _ConstrainedActor(Actor, stored_as="bcq-discrete-actor"):
    """Greedy among the actions that the cloned behaviour finds likely."""

    network: Network
    behavior: Network
    log_threshold: Tensor
    bars: Bars | None = None

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        logits, q = (barred(n(states), self.bars, states) for n in (self.behavior, self.network))
        return q.where(allowed_actions(logits, self.log_threshold), -math.inf)


class _State(NamedTuple):
    q: TrainState[DiscreteCritics]
    behavior: TrainState[Network]
    log_threshold: Tensor
    bars: Bars | None

    @property
    def actor(self) -> _ConstrainedActor:
        networks = self.q.frozen.network, self.behavior.frozen
        return _ConstrainedActor(*networks, self.log_threshold, self.bars)


class _DiscreteBCQ(Learner[_State]):
    def init(self, stack: Stack) -> _State:
        thresholds = [own["threshold"] for own in stack.member_settings]
        return _State(
            q=TrainState.of(stack.discrete_critics(None, "q"), target=True),
            behavior=TrainState.of(stack.action_scores("behavior")),
            log_threshold=stack.tensor([math.log(x) if x else -math.inf for x in thresholds]),
            bars=stack.bars,
        )

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        q, behavior = state.q, state.behavior
        next_actions = state.actor.act(batch.next_observations, None).argmax(dim=-1)
        targets = batch.td_target(q.target(batch.next_observations, next_actions))
        # At one step's reward, Huber's corner would make outliers of all terminal rows.
        gain, logits = q.module.gain, behavior.module(batch.observations)
        values = q.module.of_every_action(batch.observations) / gain[..., None]
        loss = bcq_loss(values, logits, batch.actions, targets / gain)
        q, behavior = step_together([q, behavior], loss, settings.learning_rate)
        q = q.polyak_update(settings.target_rate)
        return state._replace(q=q, behavior=behavior), {"critic_loss": loss}

    def policy(self, state: _State) -> tuple[Actor, Critics]:
        return state.actor, state.q.frozen


@register("bcq")
class BCQ(CountingAgent):
    """Batch-constrained Q-learning (Fujimoto et al. 2019), which backs up only likely actions.

    Discrete actions: https://arxiv.org/abs/1910.01708
    Continuous actions: https://arxiv.org/abs/1812.02900
    """

    paper = "Fujimoto, Conti, Ghavamzadeh and Pineau 2019"
    pessimism_kind = "policy constraint"
    pessimism = Pessimism(
        "threshold",
        (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7),
        vectors=Pessimism("threshold", (0.001, 0.005, 0.02, 0.1, 0.2, 0.4, 0.7)),
        control=Pessimism("perturbation", (0.8, 0.4, 0.2, 0.1, 0.05, 0.02, 0.0)),
    )
    action_spaces = (Discrete, Box)

    #: A discrete action counts if the behaviour takes it with at least this share of its top
    #: probability. 0 is double Q-learning, and 1 is cloning. By default it is 0.05 on finite tasks,
    #: and 0.2 on vectors.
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

    def solve(self, run: Run) -> Policy:
        """The same losses, but with a squared error, from which Huber's differs only far out."""
        settings, counts = self.settings_for(run), pair_counts(run.data)
        penalties = 2 * _LOGIT_PENALTY * counts.mean(axis=1, keepdims=True) + 0 * counts
        logits = SoftmaxFit(counts, penalties, 1.0, run.data.features).minimum(0 * counts)
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        return solve_q_learning(run, settings, allowed=shares >= settings["threshold"] - 1e-6)

    def learner(self, data: Dataset) -> Learner[Any]:
        return ContinuousBCQ() if isinstance(data.action_space, Box) else _DiscreteBCQ()

    def settings_for(self, run: Run) -> dict[str, Any]:
        threshold = THRESHOLD.resolve(self.threshold, run.data)
        return super().settings_for(run) | {"threshold": threshold}

    def actions_a_row(self, data: Dataset) -> int:
        return self.samples if isinstance(data.action_space, Box) else 1
