"""Short rollouts in a learnt model, which start at logged states."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from ..modules.actors import StochasticActor
from ..modules.module import updated
from ..training.config import Settings
from ..training.replay import Batch
from ..training.stack import Stack
from .dynamics import Dynamics, Prediction

_TRANSITION = "observations", "actions", "rewards", "next_observations", "discounts", "terminals"


@dataclass(frozen=True, eq=False)
class Rollouts:
    """A rollout for each row of a batch. They move a step at each update, so none is ever stale.

    Keep them in a learner's state. In its step, get `rows` from `imagine`, make those pessimistic,
    train on `mixed`, and keep `after(rows)`.
    """

    dynamics: Dynamics
    #: Where each rollout is (M, B, width), and how many steps it has left (M, B).
    places: Tensor
    steps_left: Tensor

    @classmethod
    def of(cls, dynamics: Dynamics, stack: Stack) -> Self:
        """Rollouts that have yet to start."""
        shape = len(stack), stack.settings.batch_size
        places = torch.zeros(*shape, stack.state_width, device=stack.device)
        return cls(dynamics, places, torch.zeros(shape, device=stack.device))

    @staticmethod
    def noise_width(stack: Stack) -> int:
        """How many of the first columns of `batch.noise` are read by `imagine`."""
        return stack.state_width + 4 + stack.action_width * (not stack.discrete)

    def imagine(
        self, actor: StochasticActor, batch: Batch, settings: Settings
    ) -> tuple[Batch, Prediction]:
        """Each rollout's next transition, and every model's prediction for it.

        A rollout that is over starts again, at its row's logged state. The transitions' `noise` is
        what is left of the batch's.
        """
        edges = [*accumulate([self.places.shape[-1] + 3, 1, actor.noise_width])]
        for_model, for_choice, for_actor, rest = batch.noise.tensor_split(edges, dim=-1)
        places = batch.observations.where((self.steps_left <= 0)[..., None], self.places)
        actions, _ = actor.sample(places, for_actor)
        if self.dynamics.choices:
            actions = _drawn(actions, torch.special.ndtr(for_choice))
        prediction = self.dynamics(places, actions)
        reached, rewards, ended = self.dynamics.sample(places, prediction, for_model)
        rewards = rewards.clamp(settings.lowest_reward[:, None], settings.highest_reward[:, None])
        ended = ended & (settings.can_end[:, None] > 0)
        return batch._replace(
            observations=places,
            actions=actions,
            rewards=rewards,
            next_observations=reached,
            discounts=settings.discount[:, None] * ~ended,
            terminals=ended.float(),
            noise=rest,
        ), prediction

    def after(self, rows: Batch, settings: Settings) -> Self:
        """The rollouts, moved on by those transitions. One that is terminal is over."""
        left = self.steps_left.masked_fill(self.steps_left <= 0, settings.horizon) - 1
        return updated(self, places=rows.next_observations, steps_left=left * (1 - rows.terminals))

    @staticmethod
    def mixed(batch: Batch, rows: Batch, settings: Settings) -> Batch:
        """The agent's `real_share` of the logged batch, and then imagined rows."""
        real = settings.real_rows
        fields: dict[str, Any] = {
            name: torch.cat([getattr(batch, name)[:, :real], getattr(rows, name)[:, real:]], dim=1)
            for name in _TRANSITION
        }
        return rows._replace(**fields)


def _drawn(probs: Tensor, uniform: Tensor) -> Tensor:
    """Discrete actions. A fifth of each draw is uniform, or the critic would never see the rest."""
    passed = (0.8 * probs + 0.2 / probs.shape[-1]).cumsum(dim=-1) < uniform
    return passed[..., :-1].sum(dim=-1)
