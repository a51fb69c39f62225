"""What MOPO and MOReL share: planning in a pessimistic model, counted or learnt."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ...envs.data.dataset import Dataset
from ...envs.policy import Mixture, Policy
from ...envs.spaces import Kind, kind_of
from ...envs.types import Count, Probability
from ..agent import Run
from .base import NeuralAgent, Widths
from .dynamics import Prediction, fit_ensemble
from .modules.builders import ContinuousKit, DiscreteKit
from .modules.critics import squared_error
from .modules.module import Held, stacked
from .modules.soft_actor import SoftAscent
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

#: From a prediction and the rewards and ends drawn from it, to pessimistic rewards and ends.
Caution = Callable[[Prediction, Tensor, Tensor], tuple[Tensor, Tensor]]


class ModelBasedAgent(NeuralAgent):
    """An agent that plans in a pessimistic model of the task.

    On a finite task it plans exactly in the counted model. Elsewhere it learns an ensemble of
    models, and trains a soft actor-critic on short rollouts in them.
    """

    action_spaces = (Discrete, Box)
    discrete_steps = 5000

    #: The widths of each model's hidden layers.
    model_hidden: Widths = (64, 64)
    #: The gradient steps that fit the models. By default they are half of `steps`.
    model_steps: Count | None = None
    #: The length of a rollout.
    horizon: Count = 5
    #: The share of each batch that is logged, and not rolled out.
    real_share: Probability = 0.05
    #: The share of the steps, at the start, in which the actor clones the log.
    warm_start: Probability = 0.1

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        if kind == "finite":
            return dict.fromkeys(
                ModelBasedAgent.model_fields, "a finite task is solved from counts"
            )
        return super().unused_settings(kind)

    @abstractmethod
    def plan_in_counts(self, run: Run) -> Policy: ...

    @abstractmethod
    def caution(self, runs: Sequence[Run], on_log: Prediction) -> Caution:
        """`on_log` is the ensemble's prediction for held-out rows, which sets the scale."""

    def refusal(self, data: Dataset) -> str | None:
        if isinstance(data.observation_space, Discrete) and isinstance(data.action_space, Box):
            return f"{self.name} needs Box observations where the actions are Box"
        return super().refusal(data)

    def function_class(self, data: Dataset) -> str:
        return "tabular" if _is_finite(data) else super().function_class(data)

    def train_many(self, runs: Sequence[Run]) -> list[Policy | Mixture]:
        learnt = iter(super().train_many([run for run in runs if not _is_finite(run.data)]))
        return [self.plan_in_counts(run) if _is_finite(run.data) else next(learnt) for run in runs]

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _SoftActorCriticInModel(self, runs, plan)


def _is_finite(data: Dataset) -> bool:
    return kind_of(data.observation_space, data.action_space) == "finite"


class _SoftActorCriticInModel(Learner):
    """A batch of rollouts moves on by one step for each update, so no model data is ever stale."""

    def __init__(self, agent: ModelBasedAgent, runs: Sequence[Run], plan: Plan) -> None:
        data = runs[0].data
        self.discrete = isinstance(data.action_space, Discrete)
        self.kit = DiscreteKit(agent, runs, plan) if self.discrete else ContinuousKit(runs, plan)
        steps, device = agent.model_steps or max(plan.steps // 2, 1), self.kit.device
        self.ensemble, on_log = fit_ensemble(runs, plan, agent.model_hidden, steps)
        self.caution = agent.caution(runs, on_log)
        self.actor, self.critics = self.kit.stochastic_actor(), self.kit.critics(2)
        self.optimiser = Optimiser(self.critics.networks, plan.learning_rate)
        self.ascent = SoftAscent(self.actor, plan.learning_rate, plan.learning_rate)
        self.annealed = (self.optimiser, self.ascent.optimiser)
        self.warm_steps, self.horizon = round(agent.warm_start * plan.steps), agent.horizon
        self.real_rows = round(agent.real_share * plan.batch_size)

        rows, width = (len(runs), plan.batch_size), data.observations.shape[1]
        self.places = Held(torch.zeros(*rows, width, device=device))
        self.steps_left = Held(torch.zeros(rows, device=device))
        self.reward_range = stacked([run.data.reward_range for run in runs], device).T[..., None]
        self.can_end = stacked([[run.data.can_terminate] for run in runs], device) > 0
        # For the model, for a discrete action, and for the actor at s, at s′ and in its own step.
        self._shares = [width + 3, 1, *[self.actor.noise_width] * 3]
        self.noise_width = sum(self._shares)

    def phase_at(self, step: int) -> str:
        return "warm" if step <= self.warm_steps else "ascent"

    def update(self, batch: Batch) -> Metrics:
        *for_rollouts, for_backup, for_actor = torch.split(batch.noise, self._shares, dim=-1)
        real, imagined = self.kit.prepared(batch), self._imagine(batch, *for_rollouts)
        mixed = Batch._make(
            torch.cat([logged[:, : self.real_rows], made[:, self.real_rows :]], dim=1)
            for logged, made in zip(real, imagined, strict=True)
        )
        next_actions, _ = self.actor.sample(mixed.next_observations, for_backup, frozen=True)
        onward = self.critics.targets(mixed.next_observations, next_actions).amin(dim=0)
        backups = self.critics.scale.backup(mixed, onward)
        critic_loss = squared_error(self.critics(mixed.observations, mixed.actions), backups)
        self.optimiser.descend(critic_loss)
        self.critics.refresh_targets()
        if self.phase == "warm":
            actor_loss = self.ascent.clone(real.observations, real.actions)
        else:
            actor_loss = self.ascent.step(mixed.observations, for_actor, self.critics.lowest)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.actor, self.critics)

    def _imagine(self, batch: Batch, for_model: Tensor, pick: Tensor, for_actor: Tensor) -> Batch:
        """One step of each rollout. Those that are over start again from the batch's states."""
        over = self.steps_left.tensor <= 0
        places = batch.observations.where(over[..., None], self.places.tensor)
        states = self.kit.states(places)
        actions, _ = self.actor.sample(states, for_actor, frozen=True)
        if self.discrete:
            actions = _drawn(actions, torch.special.ndtr(pick))
        prediction = self.ensemble(places, actions)
        change, rewards, ended = self.ensemble.sample(prediction, for_model)
        rewards, ended = self.caution(
            prediction, rewards.clamp(*self.reward_range), ended & self.can_end
        )
        self.places.tensor.copy_(places + change)
        self.steps_left.tensor.masked_fill_(over, self.horizon).sub_(1).masked_fill_(ended, 0)
        arrivals = self.kit.states(places + change)
        return Batch(states, actions, rewards, arrivals, ended.float(), batch.noise)


def _drawn(probs: Tensor, uniform: Tensor) -> Tensor:
    """One-hot draws. A fifth of each is spread evenly, or the critic would never see the rest."""
    passed = (0.8 * probs + 0.2 / probs.shape[-1]).cumsum(dim=-1) < uniform
    chosen = passed[..., :-1].sum(dim=-1, keepdim=True)
    return torch.zeros_like(probs).scatter_(-1, chosen, 1.0)
