"""What MOPO and MOReL share: planning in a pessimistic model, counted or learnt."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import Kind, kind_of
from ....envs.types import Count, Probability
from ...agent import Run
from ...scoring import StochasticAgent
from ..agent import NeuralAgent, Widths
from ..dynamics import Dynamics, Prediction, fit_dynamics
from ..modules.critics import Critics
from ..modules.losses import td_loss
from ..training.config import Settings
from ..training.learner import Learner, Metrics
from ..training.replay import Batch
from ..training.soft_actor import SoftActor
from ..training.stack import Stack
from ..training.train_state import TrainState


class ModelBasedAgent(StochasticAgent, NeuralAgent):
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

    def needs_no_steps(self, kind: Kind) -> bool:
        return kind == "finite"

    def refusal(self, data: Dataset) -> str | None:
        if isinstance(data.observation_space, Discrete) and isinstance(data.action_space, Box):
            return f"{self.name} needs Box observations where the actions are Box"
        return super().refusal(data)

    def function_class(self, data: Dataset) -> str:
        return "tabular" if _is_finite(data) else super().function_class(data)

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        return settings | {
            "model_steps": self.model_steps or max(settings["steps"] // 2, 1),
            "real_rows": round(self.real_share * settings["batch_size"]),
            "lowest_reward": run.data.reward_range[0] / settings["reward_unit"],
            "highest_reward": run.data.reward_range[1] / settings["reward_unit"],
            "can_end": float(run.data.can_terminate),
        }


def _is_finite(data: Dataset) -> bool:
    return kind_of(data.observation_space, data.action_space) == "finite"


class _State(NamedTuple):
    actor: SoftActor
    critics: TrainState[Critics]
    dynamics: Dynamics
    #: What `calibrate` measured, shape (M, 1).
    calibration: Tensor
    #: Where each rollout is (M, B, width), and how many steps it has left (M, B).
    places: Tensor
    steps_left: Tensor


class SoftActorCriticInModel(Learner[_State]):
    """A batch of rollouts moves on by one step for each update, so no model data is ever stale."""

    @abstractmethod
    def calibrate(self, on_log: Prediction, settings: Settings) -> Tensor:
        """The scale of the pessimism (M, 1), from the models' prediction for held-out rows."""

    @abstractmethod
    def penalise(
        self,
        prediction: Prediction,
        rewards: Tensor,
        ends: Tensor,
        calibration: Tensor,
        settings: Settings,
    ) -> tuple[Tensor, Tensor]:
        """Pessimistic rewards and ends (M, B), in place of those drawn from the prediction."""

    def init(self, stack: Stack) -> _State:
        dynamics, on_log = fit_dynamics(stack)
        rows = (len(stack), stack.settings.batch_size)
        return _State(
            actor=SoftActor.of(stack.stochastic_actor()),
            critics=TrainState.of(stack.critics(2), target=True),
            dynamics=dynamics,
            calibration=self.calibrate(on_log, stack.settings),
            places=torch.zeros(*rows, stack.state_width, device=stack.device),
            steps_left=torch.zeros(rows, device=stack.device),
        )

    def noise_width(self, stack: Stack) -> int:
        return sum(_noise_shares(stack.state_width, stack.action_width * (not stack.discrete)))

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        actor, critics = state.actor, state.critics
        shares = _noise_shares(batch.observations.shape[-1], actor.frozen.noise_width)
        *for_rollouts, for_backup, for_actor = torch.split(batch.noise, shares, dim=-1)
        state, imagined = self._imagine(state, batch, settings, *for_rollouts)
        real = settings.real_rows
        mixed: dict[str, Any] = {
            name: torch.cat([getattr(batch, name)[:, :real], made[:, real:]], dim=1)
            for name, made in imagined.items()
        }
        mixture = batch._replace(**mixed)
        next_actions, _ = actor.frozen.sample(mixture.next_observations, for_backup)
        targets = mixture.td_target(critics.target.lowest(mixture.next_observations, next_actions))
        critic_loss = td_loss(critics.module(mixture.observations, mixture.actions), targets)
        critics = critics.step(critic_loss, settings.learning_rate).polyak_update(
            settings.target_rate
        )
        if settings.phase == "warm":
            actor, actor_loss = actor.clone(
                batch.observations, batch.actions, settings.peak_learning_rate
            )
        else:
            actor, actor_loss = actor.climb(
                mixture.observations, for_actor, critics.frozen.lowest, settings.learning_rate
            )
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss}
        return state._replace(actor=actor, critics=critics), metrics

    def _imagine(
        self, state: _State, batch: Batch, settings: Settings, *noise: Tensor
    ) -> tuple[_State, dict[str, Tensor]]:
        """One step of each rollout, as fields of a batch. A finished one restarts from the log."""
        for_model, for_choice, for_actor = noise
        over = state.steps_left <= 0
        places = batch.observations.where(over[..., None], state.places)
        actions, _ = state.actor.frozen.sample(places, for_actor)
        if state.dynamics.choices:
            actions = _drawn(actions, torch.special.ndtr(for_choice))
        prediction = state.dynamics(places, actions)
        change, rewards, ended = state.dynamics.sample(prediction, for_model)
        rewards = rewards.clamp(settings.lowest_reward[:, None], settings.highest_reward[:, None])
        ended = ended & (settings.can_end[:, None] > 0)
        rewards, ended = self.penalise(prediction, rewards, ended, state.calibration, settings)
        steps_left = (state.steps_left.masked_fill(over, settings.horizon) - 1).masked_fill(
            ended, 0
        )
        return state._replace(places=places + change, steps_left=steps_left), {
            "observations": places,
            "actions": actions,
            "rewards": rewards,
            "next_observations": places + change,
            "discounts": settings.discount[:, None] * ~ended,
        }


def _noise_shares(state_width: int, actor_width: int) -> list[int]:
    """For the model, for a discrete action, and for the actor at s, at s′ and in its own step."""
    return [state_width + 3, 1, actor_width, actor_width, actor_width]


def _drawn(probs: Tensor, uniform: Tensor) -> Tensor:
    """Discrete actions. A fifth of each draw is uniform, or the critic would never see the rest."""
    passed = (0.8 * probs + 0.2 / probs.shape[-1]).cumsum(dim=-1) < uniform
    return passed[..., :-1].sum(dim=-1)
