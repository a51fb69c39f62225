"""Bellman-consistent pessimism with a general function class, trained by gradient descent."""

from typing import Annotated, Any, Literal

import torch
from gymnasium.spaces import Box
from pydantic import StrictBool
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import Kind
from ....envs.types import Positive
from ...agent import Pessimism, Run
from ...neural.learners.adversarial import (
    AdversarialActorCritic,
    AdversarialAgent,
    AdversarialState,
    actions_at,
    surrogate_error,
    target_backups,
    values_and_backups,
)
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...neural.training.soft_actor import SoftActor
from ...neural.training.stack import Stack
from ...neural.training.train_state import TrainState
from ...registry import register
from ...scales import Default, horizon, reward_unit, rows_per_input
from ...settings import overridden

LAM_SCALE = Default(finite=100.0, vectors=30.0, control=20.0)
_SURROGATE_LAM_SCALE = 0.5


def minimax_error(errors: Tensor, predicted: Tensor) -> Tensor:
    """E = L(f, f) − L(g, f) = mean[δ² − (δ − u)²], for δ = f − r − γ f(s′, π) and g = f − u.

    It is largest where u predicts δ from (s, a), and is then free of the transition's noise.
    errors δ and predicted u (K, M, B); the result (K, M).
    """
    return (predicted * (2 * errors - predicted)).mean(dim=-1)


class _NeuralBCP(AdversarialActorCritic):
    def init(self, stack: Stack) -> AdversarialState:
        if stack.settings.error == "surrogate":
            return super().init(stack)
        if stack.settings.error == "squared":
            actor = SoftActor.of(stack.stochastic_actor())
            return AdversarialState(actor, TrainState.of(stack.critics(1)))
        # With momentum, or at equal rates, f and g circle each other and the fit stalls.
        return AdversarialState(
            actor=SoftActor.of(stack.stochastic_actor()),
            critics=TrainState.of(stack.critics(1), momentum=0.0),
            residual=TrainState.of(stack.critics(1, "residual"), momentum=0.0),
        )

    def critic_loss(
        self, state: AdversarialState, batch: Batch, settings: Settings
    ) -> tuple[AdversarialState, Tensor]:
        values, backups, next_actions = values_and_backups(state, batch)
        errors = values - backups
        if settings.error == "squared":
            error = errors.square().mean(dim=-1)
        elif state.residual is None:
            error = surrogate_error(values, backups, target_backups(state, batch, next_actions))
        else:  # E at the present g, which also takes a step toward its own best
            predicted = state.residual.module.outputs(batch.observations, batch.actions)
            shortfall = -minimax_error(errors.detach(), predicted)[0]
            state = state._replace(
                residual=state.residual.step(shortfall, 3 * settings.peak_learning_rate)
            )
            error = minimax_error(errors, predicted.detach())
        if settings.phase == "warm":
            return state, error.sum(dim=0)
        horizon = settings.horizon[:, None]
        if settings.pessimistic_at == "start":
            starts = batch.initial_observations
            assert starts is not None
            start_values = state.critics.module(starts, actions_at(state, starts, batch, 2))
            # The class ends at V_min, so nothing is gained by going below it.
            lowered = torch.maximum(start_values, batch.value_range[0]).mean(dim=-1)
        else:
            # Along an episode f(s, π) − γ f(s′, π) sums to f(s₀, π) + (1 − γ) Σ f(s′, π).
            states = batch.observations
            chosen = state.critics.module(states, actions_at(state, states, batch, 0))
            lowered = (horizon * (chosen - backups + batch.rewards)).mean(dim=-1)
        if settings.raised_reward:  # (δ − c)² is δ² − 2cδ, plus a constant
            lowered = lowered - (horizon * errors).mean(dim=-1)
        return state, (lowered / settings.lam + error).sum(dim=0)


@register("bcp-neural")
class NeuralBCP(AdversarialAgent):
    """Bellman-consistent pessimism (Xie et al. 2021), trained by gradient descent.

    The critic descends f(s₀, π)/λ + E, and a slow actor climbs f on the batch's states.

    https://arxiv.org/abs/2106.06926
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism_kind = "start state"
    pessimism = Pessimism(
        "lam_scale",
        (1e5, 1e4, 1000.0, 300.0, 100.0, 30.0, 3.0),
        control=Pessimism("lam_scale", (120.0, 40.0, 20.0, 12.0, 7.0, 4.0, 1.2)),
    )

    #: λ, for rewards as `reward_scale` leaves them. A smaller λ is more pessimistic.
    lam: Positive | None = None
    #: If `lam` is left out, λ is this times √(n/d), for d inputs. The surrogate error has a
    #: default of its own.
    lam_scale: Annotated[Positive | None, LAM_SCALE] = None
    #: How the Bellman error E is estimated. "minimax" is the paper's, and the default with discrete
    #: actions. "squared", the default with continuous ones, is exact if moves are deterministic.
    #: With ATAC's "surrogate", pessimism fades at a discount of γ/2.
    error: Literal["minimax", "squared", "surrogate"] | None = None
    #: Where f is pushed down: at the start states, as in the paper, or at all the logged states.
    pessimistic_at: Literal["start", "logged"] = "start"
    #: Whether every logged reward is raised by H/2λ, for the horizon H. Together with "logged" and
    #: "surrogate", that gives ATAC's objective, with β = λ/H.
    raised_reward: StrictBool = False

    def unused_settings(self, kind: Kind) -> dict[str, str]:
        unused = super().unused_settings(kind) | overridden(self, "lam_scale", by="lam")
        if self.error != "surrogate":
            unused["target_rate"] = "only the surrogate error has a target network"
        return unused

    def learner(self, data: Dataset) -> Learner[Any]:
        return _NeuralBCP()

    def settings_for(self, run: Run) -> dict[str, Any]:
        scale = LAM_SCALE.resolve(self.lam_scale, run.data)
        if self.error == "surrogate":
            scale = self.lam_scale or _SURROGATE_LAM_SCALE
        settings = super().settings_for(run)
        # Larger rewards make E grow faster than f(s₀, π), so a `reward_scale` needs a smaller λ.
        units = settings["reward_unit"] / reward_unit(run.data)
        lam = self.lam or scale * rows_per_input(run.data) ** 0.5 * units
        own = {"lam": lam, "lam_scale": scale, "horizon": horizon(run.data, run.gamma)}
        # Over continuous actions g can't keep up with f, which hides a large error near the start.
        error = "squared" if isinstance(run.data.action_space, Box) else "minimax"
        return settings | own | {"error": self.error or error}
