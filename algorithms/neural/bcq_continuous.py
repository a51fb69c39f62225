"""BCQ for continuous actions: the best of a few slightly moved samples from a model of the data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...envs.policy import Policy
from ...envs.streams import stream
from .modules.actors import Chooser
from .modules.builders import ContinuousKit
from .modules.critics import Critics, repeated, squared_error
from .modules.losses import action_error
from .modules.module import stacked
from .modules.networks import Network
from .training.optimiser import Optimiser
from .training.replay import Batch
from .training.trainer import Learner, Metrics

_LATENT_CLIP = 0.5
_LOG_STD_RANGE = (-4.0, 15.0)
_WEIGHT_OF_MINIMUM = 0.75


def vae_loss(decoded: Tensor, actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """mean (â − a)² + ½ mean KL(N(μ, σ) ‖ N(0, 1)), over coordinates. From (M, B, ·) to (M,)."""
    divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
    return action_error(decoded, actions) + 0.5 * divergence.mean(dim=(-2, -1))


def best_soft_minimum(values: Tensor) -> Tensor:
    """max over samples of ¾ min + ¼ max over critics. From (K, M, B, N) to (M, B)."""
    mixed = torch.lerp(values.amax(dim=0), values.amin(dim=0), _WEIGHT_OF_MINIMUM)
    return mixed.amax(dim=-1)


class _Proposer(Chooser):
    def __init__(
        self, kit: ContinuousKit, reach: float, samples: int, vae_hidden: Sequence[int] | None
    ) -> None:
        states, actions = kit.state_width, kit.action_width
        self.latent, self.reach = 2 * actions, reach
        self.decoder = kit.network("decoder", states + self.latent, actions, vae_hidden)
        self.nudger = kit.network("perturbation", states + actions, actions)
        self.critics: Critics = kit.critics(2)
        self.noise_width = samples * self.latent
        # Without a generator it acts on these draws, so that the policy is a function of the state.
        draws = [stream(r.seed, "latents").standard_normal((1, self.noise_width)) for r in kit.runs]
        self._fixed_noise = stacked(draws, kit.device)

    def decode(self, states: Tensor, latents: Tensor, *, frozen: bool) -> Tensor:
        return self.decoder(torch.cat([states, latents], dim=-1), frozen=frozen).tanh()

    def propose(self, states: Tensor, noise: Tensor, nudger: Network, *, frozen: bool) -> Tensor:
        """An action for each state and row of `noise`."""
        actions = self.decode(states, noise.clamp(-_LATENT_CLIP, _LATENT_CLIP), frozen=True)
        nudges = nudger(torch.cat([states, actions], dim=-1), frozen=frozen).tanh()
        return (actions + self.reach * nudges).clamp(-1, 1)

    def choose(self, states: Tensor, noise: Tensor | None) -> Tensor:
        members, rows, _ = states.shape
        noise = self._fixed_noise.expand(-1, rows, -1) if noise is None else noise
        many = repeated(states, self.noise_width // self.latent)
        actions = self.propose(
            many, noise.reshape(members, -1, self.latent), self.nudger, frozen=True
        )
        best = self.critics.first(many, actions).view(members, rows, -1).argmax(dim=-1)
        options = torch.unflatten(actions, 1, (rows, -1))
        return options.take_along_dim(best[..., None, None], dim=2)[:, :, 0]


class ContinuousBCQ(Learner):
    def __init__(
        self,
        kit: ContinuousKit,
        reach: float,
        samples: int,
        acting_samples: int,
        vae_hidden: Sequence[int] | None,
    ) -> None:
        self.kit, self.samples = kit, samples
        self.proposer = proposer = _Proposer(kit, reach, acting_samples, vae_hidden)
        inputs = kit.state_width + kit.action_width
        self.encoder = kit.network("encoder", inputs, 2 * proposer.latent, vae_hidden)
        self.target_nudger = proposer.nudger.clone()
        # No loss reaches another's network, so one step on their sum serves all three.
        networks = [self.encoder, proposer.decoder, proposer.nudger, *proposer.critics.networks]
        self.optimiser = Optimiser(networks, kit.plan.learning_rate)
        self.annealed = (self.optimiser,)
        self.noise_width = (samples + 2) * proposer.latent

    def update(self, batch: Batch) -> Metrics:
        batch, proposer, critics = self.kit.prepared(batch), self.proposer, self.proposer.critics
        states, actions = batch.observations, batch.actions
        noise = torch.unflatten(batch.noise, -1, (-1, proposer.latent))

        mean, log_std = self.encoder(torch.cat([states, actions], dim=-1)).chunk(2, dim=-1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        decoded = proposer.decode(states, mean + log_std.exp() * noise[:, :, 0], frozen=False)
        model_loss = vae_loss(decoded, actions, mean, log_std)

        many = repeated(batch.next_observations, self.samples)
        options = proposer.propose(
            many, noise[:, :, 2:].flatten(1, 2), self.target_nudger, frozen=True
        )
        values = torch.unflatten(critics.targets(many, options), -1, (-1, self.samples))
        onward = best_soft_minimum(values)
        critic_loss = squared_error(critics(states, actions), critics.scale.backup(batch, onward))

        chosen = proposer.propose(states, noise[:, :, 1], proposer.nudger, frozen=False)
        actor_loss = -critics.first(states, chosen).mean(dim=-1)

        self.optimiser.descend(model_loss + critic_loss + actor_loss)
        critics.refresh_targets()
        self.target_nudger.move_toward(proposer.nudger, self.kit.plan.target_rate)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, member: int) -> Policy:
        return self.kit.policy(member, self.proposer, self.proposer.critics)
