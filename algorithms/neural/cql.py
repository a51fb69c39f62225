"""Conservative Q-learning: values are pushed down everywhere, and up at the logged actions."""

import math
from collections.abc import Sequence

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ...envs.data.dataset import Dataset
from ...envs.policy import Policy
from ...envs.spaces import Kind
from ...envs.types import Count, Finite, NonNegative, Positive, Probability
from ..agent import Pessimism, Run
from ..linear.iteration import backup_noise
from ..registry import register
from ..scales import Default, rows_per_input
from ..settings import overridden
from .base import NeuralAgent
from .modules.builders import ContinuousKit
from .modules.critics import repeated, squared_error
from .modules.module import stacked
from .modules.q_learning import QFunction, at
from .modules.soft_actor import SoftAscent
from .modules.values import value_unit
from .training.config import Plan
from .training.optimiser import Multiplier, Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

ALPHA_SCALE = Default(finite=0.3, vectors=0.3, control=5.0)
_SCARCE_ROWS = 900  # for each input. With more data than that, α falls as 1/√n
_ACTOR_SHARE = 0.1  # of the learning rate


def cql_loss(q: Tensor, actions: Tensor, backups: Tensor, alpha: Tensor) -> Tensor:
    """mean[½ (Q(s, a) − y)² + α (logsumexp Q(s, ·) − Q(s, a))].

    q (M, B, A); actions and backups y (M, B); alpha and the result (M,).
    """
    taken = at(q, actions)
    gap = -at(q.log_softmax(dim=-1), actions)
    return 0.5 * (taken - backups).square().mean(dim=-1) + alpha * gap.mean(dim=-1)


def conservative_gap(sampled: Tensor, log_densities: Tensor, logged: Tensor) -> Tensor:
    """mean[log ∫ exp Q(s, a′) da′ − Q(s, a)], the integral by importance sampling.

    sampled (K, M, B, N) is Q at N actions, drawn with log_densities (M, B, N); logged (K, M, B).
    The result (M,) is the mean over critics.
    """
    integral = (sampled - log_densities).logsumexp(dim=-1) - math.log(sampled.shape[-1])
    return (integral - logged).mean(dim=-1).mean(dim=0)


@register("cql")
class CQL(NeuralAgent):
    """Conservative Q-learning (Kumar et al. 2020).

    It adds α (logsumexp Q(s, ·) − Q(s, a)) to the temporal-difference loss.

    https://arxiv.org/abs/2006.04779
    """

    paper = "Kumar, Zhou, Tucker and Levine 2020"
    pessimism = Pessimism(
        "alpha_scale",
        (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0),
        control=Pessimism("alpha_scale", (0.2, 0.5, 2.0, 5.0, 10.0, 30.0, 100.0)),
    )
    action_spaces = (Discrete, Box)

    #: α, for rewards divided by the width of their range. A larger α is more pessimistic.
    alpha: NonNegative | None = None
    #: If `alpha` is left out, α is this times σ √(d/n), with σ and d measured as for `bcp`, plus
    #: σ²/2 on vectors. With continuous actions α is the scale itself, and less on large logs. By
    #: default it is 0.3, or 5 with continuous actions.
    alpha_scale: NonNegative | None = None
    #: The number of continuous actions drawn from each of uniform, π(s) and π(s′).
    samples: Count = 10
    #: If given, α is a Lagrange multiplier that holds the penalty to this. Continuous actions only.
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
        names = "samples", "target_gap", "warm_start", "actor_rate"
        return unused | dict.fromkeys(names, "the actions are discrete")

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        if isinstance(runs[0].data.action_space, Box):
            return _ContinuousCQL(self, ContinuousKit(runs, plan))
        return _DiscreteCQL(self, runs, plan)

    def actions_a_row(self, data: Dataset) -> int:
        return 1 + 3 * self.samples * isinstance(data.action_space, Box)

    def _alpha(self, run: Run, plan: Plan) -> float:
        if self.alpha is not None:
            return self.alpha
        scale = ALPHA_SCALE.resolve(self.alpha_scale, run.data)
        if isinstance(run.data.action_space, Box):
            return scale * min(1.0, math.sqrt(_SCARCE_ROWS / rows_per_input(run.data)))
        regression = self.regression(run)
        noise = backup_noise(regression) / value_unit(run, plan)
        sampling_error = noise / math.sqrt(regression.samples_per_dimension)
        if isinstance(run.data.observation_space, Discrete):
            return scale * sampling_error
        # Extrapolation error doesn't shrink with n, so the penalty keeps a share of the TD loss.
        return scale * (sampling_error + noise**2 / 2)


class _DiscreteCQL(Learner):
    def __init__(self, agent: CQL, runs: Sequence[Run], plan: Plan) -> None:
        self.runs = runs
        self.q = QFunction(agent.scorer(runs, plan, "q"), runs, plan)
        self.alpha = stacked([agent._alpha(run, plan) for run in runs], self.q.network.flat.device)
        self.optimiser = Optimiser([self.q.network], plan.learning_rate)
        self.annealed = (self.optimiser,)

    def update(self, batch: Batch) -> Metrics:
        next_actions = self.q(batch.next_observations, frozen=True).argmax(dim=-1)
        backups = self.q.backup(batch, next_actions)
        loss = cql_loss(self.q(batch.observations), batch.actions, backups, self.alpha)
        self.optimiser.descend(loss)
        self.q.refresh_target()
        return {"critic_loss": loss}

    def policy(self, member: int) -> Policy:
        return self.q.policy(member, self.runs[member].data)


class _ContinuousCQL(Learner):
    def __init__(self, agent: CQL, kit: ContinuousKit) -> None:
        self.kit, self.samples, self.target_gap = kit, agent.samples, agent.target_gap
        self.actor, self.critics = kit.stochastic_actor(), kit.critics(2)
        rate = kit.plan.learning_rate
        self.optimiser = Optimiser(self.critics.networks, rate)
        self.ascent = SoftAscent(self.actor, agent.actor_rate or _ACTOR_SHARE * rate, rate)
        self.warm_steps = round(agent.warm_start * kit.plan.steps)
        self.annealed = (self.optimiser, self.ascent.optimiser)
        alphas = [max(agent._alpha(run, kit.plan), 1e-30) for run in kit.runs]
        self.alpha = Multiplier(alphas, rate, kit.device)
        self.noise_width = (3 * agent.samples + 1) * kit.action_width

    def phase_at(self, step: int) -> str:
        return "warm" if step <= self.warm_steps else "ascent"

    def update(self, batch: Batch) -> Metrics:
        batch = self.kit.prepared(batch)
        states, next_states = batch.observations, batch.next_observations
        noise = torch.unflatten(batch.noise, -1, (-1, self.kit.action_width))
        here, there, anywhere, for_actor = torch.split(noise, self.samples, dim=2)
        near, near_densities = self.actor.sample(states, here, frozen=True)
        next_actions, next_densities = self.actor.sample(next_states, there, frozen=True)
        uniform = torch.erf(anywhere / math.sqrt(2))
        uniform_densities = torch.full_like(near_densities, -self.kit.action_width * math.log(2))

        actions = torch.cat([batch.actions[:, :, None], near, next_actions, uniform], dim=2)
        q = self.critics(repeated(states, actions.shape[2]), actions.flatten(1, 2))
        q = torch.unflatten(q, -1, actions.shape[1:3])
        log_densities = torch.cat([near_densities, next_densities, uniform_densities], dim=2)
        gap = conservative_gap(q[..., 1:], log_densities, q[..., 0])
        onward = self.critics.targets(next_states, next_actions[:, :, 0]).amin(dim=0)
        error = squared_error(q[..., 0], self.critics.scale.backup(batch, onward)) / 2
        critic_loss = error + self.alpha.value * gap
        self.optimiser.descend(critic_loss)
        self.critics.refresh_targets()
        if self.target_gap is not None:
            self.alpha.follow(gap - self.target_gap)

        if self.phase == "warm":
            actor_loss = self.ascent.clone(states, batch.actions)
        else:
            actor_loss = self.ascent.step(states, for_actor[:, :, 0], self.critics.lowest)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.actor, self.critics)
