"""Conservative Q-learning: values are pushed down everywhere, and up at the logged actions."""

import math
from typing import Annotated, Any, NamedTuple

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.policy import Policy
from ....envs.spaces import Kind
from ....envs.types import Count, Finite, NonNegative, Positive, Probability
from ...agent import Pessimism, Run
from ...neural.agent import CountingAgent, SoftAgent
from ...neural.learners.conservative import proposals, soft_maximum, taken_and_proposed
from ...neural.modules.actors import Actor, GreedyActor
from ...neural.modules.bars import Bars
from ...neural.modules.critics import Critics, DiscreteCritics, at
from ...neural.modules.losses import td_loss
from ...neural.training.config import Settings
from ...neural.training.learner import Learner, Metrics
from ...neural.training.replay import Batch
from ...neural.training.soft_actor import Multiplier, SoftActor
from ...neural.training.stack import Stack
from ...neural.training.train_state import TrainState
from ...registry import register
from ...scales import Default, rows_per_input
from ...settings import overridden
from ...solvers.linear.iteration import backup_noise
from ...solvers.q_learning import solve_q_learning

ALPHA_SCALE = Default(finite=1.0, vectors=0.3, control=5.0)
_SCARCE_ROWS = 900  # for each input. With more data than that, α falls as 1/√n
_ACTOR_SHARE = 0.1  # of the learning rate


def cql_loss(q: Tensor, actions: Tensor, backups: Tensor, alpha: Tensor) -> Tensor:
    """mean[½ (Q(s, a) − y)² + α (logsumexp Q(s, ·) − Q(s, a))].

    q (M, B, A); actions and backups y (M, B); alpha and the result (M,).
    """
    taken = at(q, actions)
    gap = -at(q.log_softmax(dim=-1), actions)
    return 0.5 * (taken - backups).square().mean(dim=-1) + alpha * gap.mean(dim=-1)


class _DiscreteState(NamedTuple):
    q: TrainState[DiscreteCritics]
    bars: Bars | None

    @property
    def actor(self) -> GreedyActor:
        return GreedyActor(self.q.frozen.network, self.bars)


class _DiscreteCQL(Learner[_DiscreteState]):
    def init(self, stack: Stack) -> _DiscreteState:
        q = TrainState.of(stack.discrete_critics(None, "q"), target=True)
        return _DiscreteState(q, stack.bars)

    def step(
        self, state: _DiscreteState, batch: Batch, settings: Settings
    ) -> tuple[_DiscreteState, Metrics]:
        next_actions = state.actor.act(batch.next_observations, None).argmax(dim=-1)
        targets = batch.td_target(state.q.target(batch.next_observations, next_actions))
        values = state.q.module.of_every_action(batch.observations)
        loss = cql_loss(values, batch.actions, targets, settings.alpha)
        q = state.q.step(loss, settings.learning_rate).polyak_update(settings.target_rate)
        return state._replace(q=q), {"critic_loss": loss}

    def policy(self, state: _DiscreteState) -> tuple[Actor, Critics]:
        return state.actor, state.q.frozen


class _State(NamedTuple):
    actor: SoftActor
    critics: TrainState[Critics]
    alpha: Multiplier


class _ContinuousCQL(Learner[_State]):
    def init(self, stack: Stack) -> _State:
        temperature = stack.settings.temperature, stack.settings.temperature_rate
        return _State(
            actor=SoftActor.of(stack.stochastic_actor(), *temperature),
            critics=TrainState.of(stack.critics(2), target=True),
            alpha=Multiplier.of(stack.settings.alpha),
        )

    def noise_width(self, stack: Stack) -> int:
        return int(3 * stack.settings.samples + 1) * stack.action_width

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        actor, critics, alpha = state
        noise = torch.unflatten(batch.noise, -1, (-1, batch.actions.shape[-1]))
        proposed, log_densities = proposals(actor.frozen, batch, noise[:, :, :-1])
        logged, sampled = taken_and_proposed(critics.module, batch, proposed)
        gap = (soft_maximum(sampled, log_densities) - logged).mean(dim=-1).mean(dim=0)
        next_actions = proposed[:, :, settings.samples]  # the first from π(s′)
        targets = batch.td_target(critics.target.lowest(batch.next_observations, next_actions))
        critic_loss = td_loss(logged, targets) / 2 + alpha.value * gap
        critics = critics.step(critic_loss, settings.learning_rate)
        critics = critics.polyak_update(settings.target_rate)
        if settings.target_gap is not None:
            alpha = alpha.step(gap - settings.target_gap, settings.peak_learning_rate)

        actor, actor_loss = actor.improve(batch, noise[:, :, -1], critics.frozen.lowest, settings)
        return _State(actor, critics, alpha), {"critic_loss": critic_loss, "actor_loss": actor_loss}


@register("cql")
class CQL(SoftAgent, CountingAgent):
    """Conservative Q-learning (Kumar et al. 2020).

    It adds α (logsumexp Q(s, ·) − Q(s, a)) to the temporal-difference loss.

    https://arxiv.org/abs/2006.04779
    """

    paper = "Kumar, Zhou, Tucker and Levine 2020"
    pessimism_kind = "value penalty"
    pessimism = Pessimism(
        "alpha_scale",
        (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0),
        vectors=Pessimism("alpha_scale", (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 30.0)),
        control=Pessimism("alpha_scale", (0.2, 0.5, 2.0, 5.0, 10.0, 30.0, 100.0)),
    )
    action_spaces = (Discrete, Box)

    #: α, for rewards divided by the width of their range. A larger α is more pessimistic.
    alpha: NonNegative | None = None
    #: If `alpha` is left out, α is this times σ √(d/n), with σ and d measured as for `bcp`, plus
    #: σ²/2 on vectors. With continuous actions α is the scale itself, and less on large logs.
    alpha_scale: Annotated[NonNegative | None, ALPHA_SCALE] = None
    #: The number of continuous actions drawn from each of uniform, π(s) and π(s′).
    samples: Count = 10
    #: If given, α is a Lagrange multiplier that holds the penalty to this. Continuous actions only.
    #: The authors' `lagrange_thresh` τ, at their `min_q_weight` w, is τ/w − log(3 `samples`) here.
    target_gap: Finite | None = None
    #: The share of the steps, at the start, in which the actor clones the log. Continuous actions
    #: only.
    warm_start: Probability = 0.2
    #: The actor's learning rate, by default a tenth of the critic's. Continuous actions only.
    actor_rate: Positive | None = None

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind) | overridden(self, "alpha_scale", by="alpha")
        if kind == "control":
            return unused
        if self.alpha is None:  # then α is measured on a linear regression
            measured = (
                ("ridge", "fourier_features", "bandwidth") if kind == "vectors" else ("ridge",)
            )
            unused = {name: why for name, why in unused.items() if name not in measured}
        names = (
            "samples",
            "target_gap",
            "warm_start",
            "actor_rate",
            "temperature",
            "temperature_rate",
        )
        return unused | dict.fromkeys(names, "the actions are discrete")

    def solve(self, run: Run) -> Policy:
        settings = self.settings_for(run)
        return solve_q_learning(run, settings, alpha=settings["alpha"])

    def learner(self, data: Dataset) -> Learner[Any]:
        return _ContinuousCQL() if isinstance(data.action_space, Box) else _DiscreteCQL()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        settings["alpha_scale"] = ALPHA_SCALE.resolve(self.alpha_scale, run.data)
        settings["actor_rate"] = self.actor_rate or _ACTOR_SHARE * settings["learning_rate"]
        settings["warm_steps"] *= isinstance(run.data.action_space, Box)
        if self.alpha is None:
            unit = self._alpha_unit(run, settings["reward_unit"])
            settings["alpha"] = settings["alpha_scale"] * unit
        return settings

    def actions_a_row(self, data: Dataset) -> int:
        return 1 + 3 * self.samples * isinstance(data.action_space, Box)

    def _alpha_unit(self, run: Run, reward_unit: float) -> float:
        if isinstance(run.data.action_space, Box):
            return min(1.0, math.sqrt(_SCARCE_ROWS / rows_per_input(run.data)))
        regression = self.regression(run)
        noise = backup_noise(regression) / reward_unit
        sampling_error = noise / math.sqrt(regression.samples_per_dimension)
        if isinstance(run.data.observation_space, Discrete):
            return sampling_error
        # Extrapolation error doesn't shrink with n, so the penalty keeps a share of the TD loss.
        return sampling_error + noise**2 / 2
