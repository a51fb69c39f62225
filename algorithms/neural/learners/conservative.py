"""What CQL and COMBO share: a soft maximum of Q over continuous actions, by sampling."""

import math

import torch
from torch import Tensor

from ..modules.actors import StochasticActor
from ..modules.critics import Critics, repeated
from ..training.replay import Batch


def soft_maximum(sampled: Tensor, log_densities: Tensor) -> Tensor:
    """log ∫ exp Q(s, a) da, by importance sampling.

    sampled (K, M, B, N) is Q at N actions, drawn with log_densities (M, B, N). Shape (K, M, B).
    """
    return (sampled - log_densities).logsumexp(dim=-1) - math.log(sampled.shape[-1])


def proposals(actor: StochasticActor, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A third each from π(s), π(s′) and uniform: actions like `noise` (M, B, N, d), and log p."""
    here, there, anywhere = noise.chunk(3, dim=2)
    near, near_densities = actor.sample(batch.observations, here)
    later, later_densities = actor.sample(batch.next_observations, there)
    uniform = torch.erf(anywhere / math.sqrt(2))
    uniform_densities = torch.full_like(near_densities, -noise.shape[-1] * math.log(2))
    densities = torch.cat([near_densities, later_densities, uniform_densities], dim=2)
    return torch.cat([near, later, uniform], dim=2), densities


def taken_and_proposed(critics: Critics, batch: Batch, proposed: Tensor) -> tuple[Tensor, Tensor]:
    """Q at the batch's own actions (K, M, B) and at the proposed ones (K, M, B, N), in one pass."""
    actions = torch.cat([batch.actions[:, :, None], proposed], dim=2)
    q = critics(repeated(batch.observations, actions.shape[2]), actions.flatten(1, 2))
    q = torch.unflatten(q, -1, actions.shape[1:3])
    return q[..., 0], q[..., 1:]
