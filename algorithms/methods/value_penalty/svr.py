"""SVR, which lowers the values of actions outside the dataset's support.

Shapes: K critics, M members of a stack, B transitions, and D dimensions of an action.
"""

from typing import Annotated, Any, NamedTuple

from gymnasium.spaces import Box
from pydantic import Field, StrictBool
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import Count, NonNegative, Positive, Probability
from ...agent import Pessimism
from ...hyperparameters import Symbol, unless_given
from ...neural import Batch, Critics, Learner, Settings, Stack, TrainState, td_loss
from ...neural.agent import CriticAgent
from ...neural.hyperparameters import AFTER_WARM_START, actor_rate_ratio
from ...neural.learners.delayed import mean_abs_q
from ...neural.modules.actors import DeterministicActor
from ...neural.modules.losses import action_mse, assert_shapes
from ...neural.training.learner import Metrics
from ...registry import register
from ...run import Run
from ...scales import horizon

_MIN_WEIGHT = 0.1
_MAX_LOG_WEIGHT = 30.0  # an infinite weight would make the gradient NaN
_CLIP_SCALE = 0.02  # the authors' C, for values about 700 above V_min, as in locomotion


@register("svr")
class SVR(CriticAgent):
    """Supported value regularisation (Mao et al. 2023).

    The critics keep their TD targets within the support of the behaviour policy β, and are pulled
    towards V_min outside it. Importance sampling from the dataset covers only that support, so its
    difference from direct sampling is a sum over the actions outside it:

        min over Qᵢ of  E[(Qᵢ(s, a) − y)²] + (α/K) E[max(Pᵢ, −C)]
        Pᵢ = (Qᵢ(s, ã) − V_min)² − w (Qᵢ(s, a) − V_min)²,  ã ~ u(s),  w = u(a | s) / β(a | s)
        y = r + γ min_j Q̄ⱼ(s′, π̄(s′))
        max over π of  E[min_j Qⱼ(s, π(s))]

    u is a Gaussian around the deterministic actor π, and β is modelled as one around a cloned
    policy. Both have the standard deviation σ. The Q̄ⱼ and π̄ are target networks. `support_penalty`
    computes the penalty, and `importance_weights` computes w.

    As in the authors' code, the Gaussians' exponents in w are averaged over the coordinates of an
    action, w is at least 0.1, and the actor's objective is divided by E|Q|. The clipping at −C is
    theirs too. It removes the penalty of most transitions whose w is above 1, so the rest also
    lowers values within the support.

    Departures from the paper:
        - The behaviour model is fitted during the warm start, and the actor starts as a copy of it.
        - V_min comes from the dataset's `reward_range`. The authors use the lowest reward in any
          dataset of the environment.
        - The defaults of α and C are computed from the dataset. The authors' C is 10,000.
        - The actor's learning rate is far below the critics', as in `atac`. It decays linearly, and
          not along a cosine.

    References:
        Mao, Zhang, Chen, Xu and Ji (2023). Supported Value Regularization for Offline Reinforcement
        Learning. https://openreview.net/forum?id=fze7P9oy6l
    """

    paper = "Mao, Zhang, Chen, Xu and Ji 2023"
    pessimism_kind = "value penalty"
    pessimism = Pessimism("alpha_scale", (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0))
    action_spaces = (Box,)

    alpha: Annotated[NonNegative | None, Symbol("α")] = None
    """The weight of the penalty. A larger α is more pessimistic. By default it is computed from
    `alpha_scale`."""
    alpha_scale: Annotated[NonNegative, unless_given("alpha")] = 1.0
    """The default α (V̄ − V_min), which is how hard the penalty pulls on a typical value, in the
    default unit that `reward_scale` describes. V̄ is the value of always earning the dataset's mean
    reward."""
    sample_std: Annotated[Positive, Symbol("σ")] = 0.2
    """The standard deviation of u and of the behaviour model, for actions that span [−1, 1]."""
    self_normalize: StrictBool = False
    """Whether the weights w are divided by their mean over the minibatch."""
    penalty_clip: Annotated[NonNegative | None, Symbol("C")] = None
    """How far below 0 the penalty of one transition can be, for rewards that are scaled as
    `reward_scale` says. By default it is 0.02 (V̄ − V_min)²."""
    critics: Annotated[Count, Field(le=1000), Symbol("K")] = 4
    """The number of critics."""
    policy_delay: Count = 2
    """The number of critic updates for each update of the actor and of the target networks."""
    warm_start: Annotated[Probability, Field(gt=0)] = 0.2
    """The fraction of the steps, at the start, in which the actor is trained by behaviour cloning.
    The result is also the behaviour model."""
    actor_rate: Annotated[Positive | None, AFTER_WARM_START] = None
    """The actor's learning rate after the warm start. By default it is `learning_rate` times
    clip(120 / `steps`, 0.001, 0.1)."""

    def learner(self, data: Dataset) -> Learner[Any]:
        return SVRLearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        mean_reward = float(run.data.rewards.mean()) / settings["reward_unit"]
        mean_value = mean_reward * horizon(run.data, run.gamma)
        gap = max(mean_value - settings["v_min"], settings["default_unit"])
        alpha, clip = self.alpha_scale * settings["default_unit"] / gap, _CLIP_SCALE * gap**2
        actor_rate = settings["learning_rate"] * actor_rate_ratio(settings["steps"])
        return settings | {
            "alpha": alpha if self.alpha is None else self.alpha,
            "penalty_clip": clip if self.penalty_clip is None else self.penalty_clip,
            "actor_rate": self.actor_rate or actor_rate,
        }

    def actions_per_transition(self, data: Dataset) -> int:
        return 2 * self.critics


def importance_weights(a: Tensor, a_pi: Tensor, a_beta: Tensor, sigma: Tensor) -> Tensor:
    """w = u(a | s) / β(a | s), for Gaussians with the means `a_pi` and `a_beta`. Shape (M, B)."""
    assert_shapes("MBD, MBD, MBD, M", a, a_pi, a_beta, sigma)
    excess = ((a - a_beta).square() - (a - a_pi).square()).mean(dim=-1)
    log_w = excess / (2 * sigma[:, None].square())
    return log_w.clamp(max=_MAX_LOG_WEIGHT).exp().clamp(min=_MIN_WEIGHT)


def support_penalty(q_u: Tensor, q_data: Tensor, w: Tensor, v_min: Tensor, clip: Tensor) -> Tensor:
    """E[max((Q(s, ã) − V_min)² − w (Q(s, a) − V_min)², −C)], averaged over the critics."""
    assert_shapes("KMB, KMB, MB, M, M", q_u, q_data, w, v_min, clip)
    terms = (q_u - v_min[:, None]).square() - w * (q_data - v_min[:, None]).square()
    return terms.clamp(min=-clip[:, None]).mean(dim=-1).mean(dim=0)


class _State(NamedTuple):
    actor: TrainState[DeterministicActor]
    critics: TrainState[Critics]
    behavior: TrainState[DeterministicActor]


class SVRLearner(Learner[_State]):
    """The training step of `SVR`."""

    def init(self, stack: Stack) -> _State:
        return _State(
            actor=TrainState.of(stack.deterministic_actor(), target=True),
            critics=TrainState.of(stack.critics(stack.settings.critics), target=True),
            behavior=TrainState.of(stack.deterministic_actor()),
        )

    def noise_width(self, stack: Stack) -> int:
        return stack.action_width

    def phase(self, step: int, settings: Settings) -> str:
        due = "critic" if step % settings.policy_delay else "both"
        return super().phase(step, settings) or due

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        (actor, critics, behavior), states = state, batch.observations
        if settings.phase == "warm":
            loss = action_mse(behavior.module(states), batch.actions)
            behavior = behavior.step(loss, settings.learning_rate)
            copy = behavior.frozen.with_parameters(behavior.frozen.parameters.clone())
            actor = actor.with_module(copy).polyak_update(1.0)
            return _State(actor, critics, behavior), {"behavior_loss": loss}

        critic_loss = self.critic_loss(state, batch, settings)
        critics = critics.step(critic_loss, settings.learning_rate)
        if settings.phase == "critic":
            return _State(actor, critics, behavior), {"critic_loss": critic_loss}

        q = critics.frozen.lowest(states, actor.module(states))
        actor_loss = -q.mean(dim=-1) / mean_abs_q(q)
        actor = actor.step(actor_loss, settings.actor_rate * settings.anneal_factor)
        actor = actor.polyak_update(settings.target_rate)
        critics = critics.polyak_update(settings.target_rate)
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss}
        return _State(actor, critics, behavior), metrics

    def critic_loss(self, state: _State, batch: Batch, settings: Settings) -> Tensor:
        """The TD loss and the penalty, shape (M,)."""
        (actor, critics, behavior), states = state, batch.observations
        next_states, a_pi = batch.next_observations, actor.frozen(states)
        y = batch.td_target(critics.target.lowest(next_states, actor.target(next_states)))
        w = importance_weights(batch.actions, a_pi, behavior.frozen(states), settings.sample_std)
        if settings.self_normalize:
            w = w / w.mean(dim=-1, keepdim=True)
        sampled = (a_pi + settings.sample_std[:, None, None] * batch.noise).clamp(-1, 1)
        q_data, q_u = critics.module(states, batch.actions), critics.module(states, sampled)
        penalty = support_penalty(q_u, q_data, w, settings.v_min, settings.penalty_clip)
        loss: Tensor = td_loss(q_data, y) + settings.alpha * penalty
        return loss
