"""Behaviour cloning: the baseline that ignores rewards."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.special import softmax

from ....envs.data.counts import pair_counts
from ....envs.data.dataset import Dataset
from ....envs.data.masks import bars
from ....envs.policy import Policy, TablePolicy
from ....envs.spaces import Kind
from ...agent import Run
from ...neural.agent import CountingAgent
from ...neural.modules.actors import Actor, DeterministicActor, StochasticActor
from ...neural.modules.losses import action_error
from ...neural.training.config import Settings
from ...neural.training.learner import Learner, Metrics
from ...neural.training.replay import Batch
from ...neural.training.stack import Stack
from ...neural.training.train_state import TrainState
from ...registry import register
from ...scoring import StochasticAgent
from ...solvers.linear.features import scaled_features
from ...solvers.softmax_fit import SoftmaxFit


class _DiscreteBC(Learner[TrainState[StochasticActor]]):
    def init(self, stack: Stack) -> TrainState[StochasticActor]:
        return TrainState.of(stack.stochastic_actor("behavior"))

    def step(
        self, state: TrainState[StochasticActor], batch: Batch, settings: Settings
    ) -> tuple[TrainState[StochasticActor], Metrics]:
        loss = -state.module.log_prob(batch.observations, batch.actions).mean(dim=-1)
        return state.step(loss, settings.learning_rate), {"actor_loss": loss}

    def policy(self, state: TrainState[StochasticActor]) -> tuple[Actor, None]:
        return state.frozen, None


class _ContinuousBC(Learner[TrainState[DeterministicActor]]):
    def init(self, stack: Stack) -> TrainState[DeterministicActor]:
        return TrainState.of(stack.deterministic_actor())

    def step(
        self, state: TrainState[DeterministicActor], batch: Batch, settings: Settings
    ) -> tuple[TrainState[DeterministicActor], Metrics]:
        loss = action_error(state.module(batch.observations), batch.actions)
        return state.step(loss, settings.learning_rate), {"actor_loss": loss}

    def policy(self, state: TrainState[DeterministicActor]) -> tuple[Actor, None]:
        return state.frozen, None


@register("bc")
class BC(StochasticAgent, CountingAgent):
    """Behaviour cloning (Pomerleau 1988), the baseline that ignores rewards.

    https://papers.nips.cc/paper/1988/hash/812b4ba287f5ee0bc9d43bbf5bbe87fb-Abstract.html
    """

    paper = "Pomerleau 1988"
    pessimism_kind = "policy constraint"
    action_spaces = (Discrete, Box)
    sampled_on = ("vectors",)

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        valueless = dict.fromkeys(
            ("target_rate", "reward_scale", "layer_norm"), "it learns no values"
        )
        if kind == "control":
            valueless["scored"] = "its actor is deterministic"
        return super().unused_settings(kind) | valueless

    def solve(self, run: Run) -> Policy:
        counts = pair_counts(run.data)
        logits = SoftmaxFit(counts, 0 * counts, 1.0, scaled_features(run.data)).minimum(0 * counts)
        logits = logits - bars(run.data.action_mask, np.arange(len(counts)))
        # Rounding must not choose between actions that were logged equally often.
        policy = TablePolicy(softmax(logits.round(6), axis=1), sampled=self.is_sampled(run.data))
        run.report(1, policy)
        return policy

    def learner(self, data: Dataset) -> Learner[Any]:
        return _ContinuousBC() if isinstance(data.action_space, Box) else _DiscreteBC()
