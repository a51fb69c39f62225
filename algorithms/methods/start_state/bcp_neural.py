"""Bellman-consistent pessimism with neural networks.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any, Literal

import torch
from pydantic import StrictBool
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.spaces import Kind
from ....envs.types import Positive, Probability
from ...agent import Pessimism
from ...hyperparameters import Default, Symbol, UsedIf, unless_given
from ...neural.learners.adversarial import (
    AdversarialActorCritic,
    AdversarialAgent,
    AdversarialState,
    ResidualWeight,
    lagged_td_targets,
    policy_actions,
    surrogate_error,
    values_and_td_targets,
)
from ...neural.learners.soft import TargetEntropy, Temperature, TemperatureRate
from ...neural.modules.losses import assert_shapes
from ...neural.training.config import Settings
from ...neural.training.learner import Learner
from ...neural.training.replay import Batch
from ...neural.training.soft_actor import TEMPERATURE, TEMPERATURE_RATE, SoftActor
from ...neural.training.stack import Stack
from ...neural.training.train_state import TrainState
from ...registry import register
from ...run import Run
from ...scales import REFERENCE_HORIZON, horizon, rows_per_input

LAM_SCALE = Default(finite=100.0, vectors=30.0, control=2.0)
_FADING_LAM_SCALE = 0.5  # for the surrogate error, with pessimism at the start
_DISCRETE_ONLY = UsedIf(
    lambda _, kind: kind != "control", "with continuous actions the actor has no entropy term"
)
_SURROGATE_ONLY = UsedIf(
    lambda agent, kind: agent._form(kind)["error"] == "surrogate",
    "only the surrogate error has a target network",
)


@register("bcp-neural")
class NeuralBCP(AdversarialAgent):
    """Bellman-consistent pessimism with neural networks (Xie et al. 2021).

    The critic f is pessimistic about the initial state s₀, among functions with a small Bellman
    error E. The actor π maximises f at the dataset's states:

        min over f of  f(s₀, π) / λ + E(f, π)
        E(f, π) = L(f, f) − min over g of L(g, f)
        L(g, f) = mean (g(s, a) − r − γ f(s′, π))²
        max over π of  mean f(s, π)

    Means are over the dataset, and f(s, π) is the expectation of f under π(s). Subtracting the
    minimum over g removes the noise of the transitions from E. `minimax_error` computes E, and
    `NeuralBCPLearner.critic_loss` the critic's whole loss.

    With continuous actions, lowering f at s₀ by gradient steps barely affects later states. So the
    default there, `pessimistic_at="logged"`, replaces s₀ by a distribution ν over all the dataset's
    states, which weights initial states by 1 and later ones by 1 − γ. Let p be the fraction of
    transitions that are terminal. If every episode terminates, a telescoping sum gives

        E_ν f(s, π) = H mean[f(s, π) − γ f(s′, π)],  H = 1 / (1 − γ (1 − p))

    The right side is H mean[f(s, π) − f(s, a) + δ + r], for the TD error δ. Completing the square
    in δ then gives the objective of `atac`, with its Bellman weight β = λ/H and every reward
    lowered by H/(2λ).

    Departures from the paper:
        - The critic and the actor take gradient steps, in place of exact minimisation and mirror
          descent. The actor starts with behaviour cloning (`warm_start`).
        - g = f − u, where u is a second network with three times the critic's initial learning
          rate.
        - With discrete actions the actor has an entropy term. With continuous actions it has none.
        - With continuous actions the defaults are ν in place of s₀, and ATAC's surrogate error in
          place of E. Only a fraction w of that error has a gradient through f(s′, π), so pessimism
          at s₀ alone would shrink by a factor of wγ at each step, and not by γ.

    References:
        Xie, Cheng, Jiang, Mineiro and Agarwal (2021). Bellman-consistent Pessimism for Offline
        Reinforcement Learning. https://arxiv.org/abs/2106.06926
    """

    paper = "Xie, Cheng, Jiang, Mineiro and Agarwal 2021"
    pessimism_kind = "start state"
    pessimism = Pessimism(
        "lam_scale",
        (1e5, 1e4, 1000.0, 300.0, 100.0, 30.0, 3.0),
        control=Pessimism("lam_scale", (20.0, 10.0, 5.0, 3.0, 2.0, 1.0, 0.3)),
    )

    lam: Annotated[Positive | None, Symbol("λ")] = None
    """The weight of the Bellman error, for rewards that are scaled as `reward_scale` says. A
    smaller λ is more pessimistic. By default it is computed from `lam_scale`."""
    lam_scale: Annotated[Positive | None, LAM_SCALE, unless_given("lam")] = None
    """The factor c in the default λ = c √(n/d). A smaller c is more pessimistic. n is the number of
    transitions, and d is the number of inputs of the critic or, on a tabular task, of state-action
    pairs in the dataset. With continuous actions λ has the further factor H/100, for the effective
    horizon H, so that the pessimism in one step doesn't depend on H. With `error="surrogate"` and
    `pessimistic_at="start"`, c defaults to 0.5."""
    error: Literal["minimax", "squared", "surrogate"] | None = None
    """The estimator of the Bellman error. "minimax" is the paper's. "squared" is the mean squared
    TD error, which is exact if transitions are deterministic. "surrogate" is ATAC's: a mixture
    of two squared TD errors, one with a target network and one without."""
    pessimistic_at: Literal["start", "logged"] | None = None
    """Where the critic is pessimistic: at the initial states ("start"), as in the paper, or at all
    of the dataset's states ("logged")."""
    raised_reward: StrictBool = False
    """Whether every reward is raised by H/(2λ), where H is the effective horizon. That cancels the
    lowering of rewards under `pessimistic_at="logged"`, so with `error="surrogate"` the objective
    is ATAC's with β = λ/H."""
    target_rate: Annotated[Probability | None, _SURROGATE_ONLY] = None
    """The Polyak averaging rate of the surrogate error's target network. The default is 0.05 with
    discrete actions. With continuous actions it is 200 / `steps`, kept between 0.005 and 0.02."""
    residual_weight: Annotated[ResidualWeight, _SURROGATE_ONLY] = None
    temperature: Annotated[Temperature, _DISCRETE_ONLY] = TEMPERATURE
    temperature_rate: Annotated[TemperatureRate, _DISCRETE_ONLY] = TEMPERATURE_RATE
    target_entropy: Annotated[TargetEntropy, _DISCRETE_ONLY] = None

    def learner(self, data: Dataset) -> Learner[Any]:
        return NeuralBCPLearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        form = self._form(run.kind)
        scale = LAM_SCALE.resolve(self.lam_scale, run.data)
        if form == {"error": "surrogate", "pessimistic_at": "start"}:
            scale = self.lam_scale or _FADING_LAM_SCALE
        settings, steps = super().settings_for(run), horizon(run.data, run.gamma)
        # Larger rewards make E grow faster than f(s₀, π), so a `reward_scale` needs a smaller λ.
        lam = scale * rows_per_input(run.data) ** 0.5 / settings["default_unit"]
        if run.kind == "control":
            lam *= steps / REFERENCE_HORIZON
        resolved = {"lam": self.lam or lam, "lam_scale": scale, "horizon": steps}
        return settings | resolved | form

    def _form(self, kind: Kind) -> dict[str, str]:
        """The values of `error` and `pessimistic_at` on one kind of task."""
        # Over continuous actions, gradient steps don't carry pessimism far from the initial states.
        error, at = ("surrogate", "logged") if kind == "control" else ("minimax", "start")
        return {"error": self.error or error, "pessimistic_at": self.pessimistic_at or at}


def minimax_error(delta: Tensor, u: Tensor) -> Tensor:
    """E = L(f, f) − L(g, f) = mean[δ² − (δ − u)²], shape (K, M).

    δ = f − r − γ f(s′, π) is the TD error, and g = f − u. E is largest where u is the mean of δ
    given (s, a), and it is then free of the noise of the transitions.
    """
    assert_shapes("KMB, KMB", delta, u)
    return (u * (2 * delta - u)).mean(dim=-1)


class NeuralBCPLearner(AdversarialActorCritic):
    """The training step of `NeuralBCP`."""

    def init(self, stack: Stack) -> AdversarialState:
        actor = SoftActor.from_settings(stack.stochastic_actor(), stack.settings)
        if not stack.discrete:  # a target entropy would push the actor off narrow data
            actor = SoftActor.of(actor.frozen, temperature=0.0, temperature_rate=0.0)
        if (error := stack.settings.error) != "minimax":
            critic = TrainState.of(stack.critics(1), target=error == "surrogate")
            return AdversarialState(actor, critic)
        # With momentum, or at equal rates, f and g circle each other and the fit stalls.
        return AdversarialState(
            actor=actor,
            critics=TrainState.of(stack.critics(1), momentum=0.0),
            residual=TrainState.of(stack.critics(1, "residual"), momentum=0.0),
        )

    def critic_loss(
        self, state: AdversarialState, batch: Batch, settings: Settings
    ) -> tuple[AdversarialState, Tensor]:
        if settings.phase == "warm":
            state, _, error = _bellman_error(state, batch, settings)
            return state, error.sum(dim=0)
        # Under the data's occupancy, f(s₀, π) = H mean[f(s, π) − γ f(s′, π)], which is
        # H mean[f(s, π) − f(s, a) + δ + r]. That Hδ/λ joins δ² as a reward lower by H/(2λ).
        along_data = settings.pessimistic_at == "logged"
        shift = (settings.raised_reward - along_data) * settings.horizon / (2 * settings.lam)
        batch = batch._replace(rewards=batch.rewards + shift[:, None])
        state, f_data, error = _bellman_error(state, batch, settings)
        if along_data:
            states = batch.observations
            f_pi = state.critics.module(states, policy_actions(state, states, batch, 0))
            start_value = settings.horizon * (f_pi - f_data).mean(dim=-1)
        else:
            starts = batch.initial_observations
            assert starts is not None
            start_values = state.critics.module(starts, policy_actions(state, starts, batch, 2))
            # The function class stops at V_min, so nothing is gained by going below it.
            start_value = torch.maximum(start_values, batch.value_range[0]).mean(dim=-1)
        return state, (start_value / settings.lam + error).sum(dim=0)


def _bellman_error(
    state: AdversarialState, batch: Batch, settings: Settings
) -> tuple[AdversarialState, Tensor, Tensor]:
    """Return the state after any update of g, the values f(s, a), and the Bellman error E."""
    f_data, y, next_actions = values_and_td_targets(state, batch)
    if settings.error == "surrogate":
        y_lagged = lagged_td_targets(state, batch, next_actions)
        return state, f_data, surrogate_error(f_data, y, y_lagged, settings.residual_weight)
    delta = f_data - y
    if state.residual is None:
        return state, f_data, delta.square().mean(dim=-1)
    outputs = state.residual.module.outputs(batch.observations, batch.actions)
    u = settings.reward_span[:, None] * outputs
    residual_loss = -minimax_error(delta.detach(), u)[0]
    residual = state.residual.step(residual_loss, 3 * settings.peak_learning_rate)
    return state._replace(residual=residual), f_data, minimax_error(delta, u.detach())
