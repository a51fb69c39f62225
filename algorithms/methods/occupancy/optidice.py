"""OptiDICE, which optimises an occupancy measure.

Shapes: M members of a stack, and B transitions.
"""

from typing import Annotated, Any, NamedTuple

import torch
from gymnasium.spaces import Box, Discrete
from pydantic import Field
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import Positive
from ...agent import Pessimism
from ...hyperparameters import Default, Symbol
from ...neural.agent import GradientAgent
from ...neural.hyperparameters import (
    LINEAR_ON_VECTORS,
    LayerNorm,
    RewardScale,
    WarmStart,
)
from ...neural.learners.soft import TargetEntropy
from ...neural.modules.actors import Actor
from ...neural.modules.critics import StateValues
from ...neural.modules.losses import assert_shapes
from ...neural.modules.module import Parameter
from ...neural.training.config import Settings
from ...neural.training.learner import Learner, Metrics
from ...neural.training.replay import Batch
from ...neural.training.soft_actor import SoftActor
from ...neural.training.stack import Stack
from ...neural.training.train_state import TrainState, step_together
from ...registry import register
from ...run import Run
from ...scales import horizon
from ...scoring import StochasticAgent
from ...solvers.linear.agent import Bandwidth, FourierFeatures
from ...solvers.linear.function_class import FOURIER_FEATURES

_LayerNorm = Annotated[
    LayerNorm, Field(description="Whether the network ν has layer normalisation after each ReLU.")
]


@register("optidice")
class OptiDICE(StochasticAgent, GradientAgent):
    """Offline policy optimisation via stationary distribution correction (Lee et al. 2021).

    OptiDICE maximises the reward of an occupancy measure d, minus α times its f-divergence from the
    dataset's distribution. It minimises the dual over a network ν(s), the Lagrange multiplier of
    the Bellman flow constraint at s. It then clones the dataset with the weights w, which are the
    ratios of d to the dataset's distribution:

        L(ν, λ) = E[ν(s₀)] / H + λ + E[max over w ≥ 0 of (w (e − λ) − α f(w))]
        e = r + γ ν(s′) − ν(s)
        max over π of  E[w log π(a | s)] + T × entropy

    s₀ is an initial state, H is the effective horizon, and e is the advantage under ν. The
    multiplier λ holds E[w] at 1, and the learnt temperature T keeps the entropy above a target. The
    soft χ² function f(w) is w log w − w + 1 below 1, and ½ (w − 1)² above. `dual_loss` computes L,
    and `occupancy_ratios` computes w.

    Departures from the paper:
        - w comes from single transitions and not from a network for e, so it is biased when
          transitions are stochastic.
        - The policy comes from weighted behaviour cloning, which is one of the authors' two ways.
          Their default minimises the KL divergence from π to the policy that w implies. With
          continuous actions, a squared error replaces −log π(a | s).
        - There is no absorbing state, so 1/H takes the place of 1 − γ. λ enters as a constant H λ
          that is added to ν. That gives L as above if no episode terminates, and otherwise still
          lets the policy's episodes be longer or shorter than the dataset's.
        - During the warm start the actor clones the dataset, where the authors' actor waits. The
          temperature then starts at 0.01, and not at 1.
        - Unless `reward_scale` is given, rewards are rescaled as that hyperparameter describes.

    References:
        Lee, Jeon, Lee, Pineau and Kim (2021). OptiDICE: Offline Policy Optimization via Stationary
        Distribution Correction Estimation. https://arxiv.org/abs/2106.10783
    """

    paper = "Lee, Jeon, Lee, Pineau and Kim 2021"
    pessimism_kind = "occupancy"
    pessimism = Pessimism(
        "alpha",
        (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
        control=Pessimism("alpha", (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)),
    )
    observation_spaces = (Box,)
    action_spaces = (Discrete, Box)
    discrete_steps = 5000

    alpha: Annotated[Positive | None, Symbol("α"), Default(vectors=1.0)] = None
    """The weight of the divergence from the dataset's distribution, for rewards that are scaled as
    `reward_scale` says. A larger α is more pessimistic."""
    warm_start: WarmStart = 1 / 6
    target_entropy: TargetEntropy = None
    reward_scale: RewardScale = None
    layer_norm: _LayerNorm = False
    fourier_features: Annotated[FourierFeatures, LINEAR_ON_VECTORS] = FOURIER_FEATURES
    bandwidth: Annotated[Bandwidth, LINEAR_ON_VECTORS] = 1.0

    def learner(self, data: Dataset) -> Learner[Any]:
        return OptiDICELearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        return settings | {
            "actor_rate": settings["learning_rate"],
            "horizon": horizon(run.data, run.gamma),
        }


def occupancy_ratios(x: Tensor) -> Tensor:
    """The w ≥ 0 that maximises w x − f(w), for x = e/α."""
    return x.clamp(max=0).exp() + x.relu()


def dual_loss(nu_start: Tensor, e: Tensor, alpha: Tensor, horizon: Tensor) -> Tensor:
    """L(ν), with the maximum over w in closed form."""
    assert_shapes("MB, MB, M, M", nu_start, e, alpha, horizon)
    x = e / alpha[:, None]
    conjugate = torch.where(x < 0, x.clamp(max=0).exp() - 1, x * (1 + x / 2))
    return nu_start.mean(dim=-1) / horizon + alpha * conjugate.mean(dim=-1)


class _State(NamedTuple):
    actor: SoftActor
    nu: TrainState[StateValues]
    lam: TrainState[Parameter]


class OptiDICELearner(Learner[_State]):
    """The training step of `OptiDICE`."""

    extras = ("initial_observations",)

    def init(self, stack: Stack) -> _State:
        actor = SoftActor.of(stack.stochastic_actor(), target_entropy=stack.settings.target_entropy)
        return _State(actor, TrainState.of(stack.state_values()), TrainState.of(stack.parameter(1)))

    def noise_width(self, stack: Stack) -> int:
        return 0 if stack.discrete else stack.action_width

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        assert batch.initial_observations is not None
        states = [batch.initial_observations, batch.observations, batch.next_observations]
        offset = settings.horizon[:, None] * state.lam.module()
        nu_start, nu, nu_next = (state.nu.module(torch.cat(states, dim=1)) + offset).chunk(
            3, dim=-1
        )
        # ν is a multiplier, and not a value, so it isn't clipped to the value range.
        e = batch.rewards + batch.discounts * nu_next - nu
        critic_loss = dual_loss(nu_start, e, settings.alpha, settings.horizon)
        multipliers = step_together([state.nu, state.lam], critic_loss, settings.learning_rate)
        w = occupancy_ratios(e.detach() / settings.alpha[:, None])

        def weighted_cloning(states: Tensor, _: Tensor) -> Tensor:
            return -w * state.actor.sac_state.module.cloning_loss(states, batch.actions)

        actor, actor_loss = state.actor.improve(batch, batch.noise, weighted_cloning, settings)
        metrics = {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "mean_ratio": w.mean(dim=-1),
        }
        return _State(actor, *multipliers), metrics

    def policy(self, state: _State) -> tuple[Actor, None]:
        return state.actor.frozen, None
