"""TD3+BC: a deterministic actor that climbs Q, held near the logged actions."""

from collections.abc import Sequence

from gymnasium.spaces import Box
from torch import Tensor

from ...envs.policy import Policy
from ...envs.types import NonNegative
from ..agent import Pessimism, Run
from ..registry import register
from .base import NeuralAgent
from .modules.builders import ContinuousKit
from .modules.critics import squared_error
from .modules.losses import action_error
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

_TARGET_NOISE, _NOISE_CLIP, _DELAY = 0.2, 0.5, 2


def td3bc_actor_loss(q: Tensor, chosen: Tensor, actions: Tensor, alpha: float) -> Tensor:
    """−α mean Q / mean |Q| + mean (π(s) − a)². q (M, B); the actions (M, B, d)."""
    size = q.detach().abs().mean(dim=-1).clamp(min=1e-6)
    return action_error(chosen, actions) - alpha * q.mean(dim=-1) / size


@register("td3bc")
class TD3BC(NeuralAgent):
    """TD3+BC (Fujimoto and Gu 2021): TD3, with a cloning term in the actor's loss.

    https://arxiv.org/abs/2106.06860
    """

    paper = "Fujimoto and Gu 2021"
    pessimism = Pessimism("alpha", (160.0, 40.0, 10.0, 2.5, 0.6, 0.15, 0.04))
    action_spaces = (Box,)

    #: The weight of Q against cloning. A smaller α is more pessimistic.
    alpha: NonNegative = 2.5

    def learner(self, runs: Sequence[Run], plan: Plan) -> Learner:
        return _TD3BC(self, ContinuousKit(runs, plan))


class _TD3BC(Learner):
    def __init__(self, agent: TD3BC, kit: ContinuousKit) -> None:
        self.alpha, self.kit, self.noise_width = agent.alpha, kit, kit.action_width
        self.actor, self.target_actor = kit.deterministic_actor(), kit.deterministic_actor()
        self.critics = kit.critics(2)
        self.critic_optimiser = Optimiser(self.critics.networks, kit.plan.learning_rate)
        self.actor_optimiser = Optimiser([self.actor.network], kit.plan.learning_rate)
        self.annealed = (self.critic_optimiser, self.actor_optimiser)

    def phase_at(self, step: int) -> str:
        return "critic" if step % _DELAY else "both"

    def update(self, batch: Batch) -> Metrics:
        batch = self.kit.prepared(batch)
        states, next_states = batch.observations, batch.next_observations
        jitter = (_TARGET_NOISE * batch.noise).clamp(-_NOISE_CLIP, _NOISE_CLIP)
        next_actions = (self.target_actor(next_states, frozen=True) + jitter).clamp(-1, 1)
        onward = self.critics.targets(next_states, next_actions).amin(dim=0)
        backups = self.critics.scale.backup(batch, onward)
        critic_loss = squared_error(self.critics(states, batch.actions), backups)
        self.critic_optimiser.descend(critic_loss)
        if self.phase == "critic":
            return {"critic_loss": critic_loss}

        chosen = self.actor(states)
        q = self.critics.first(states, chosen)
        actor_loss = td3bc_actor_loss(q, chosen, batch.actions, self.alpha)
        self.actor_optimiser.descend(actor_loss)
        self.critics.refresh_targets()
        self.target_actor.network.move_toward(self.actor.network, self.kit.plan.target_rate)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.actor, self.critics)
