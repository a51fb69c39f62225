"""BCQ for continuous actions: the best of a few slightly moved samples from a model of the data."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...envs.streams import stream
from .modules.actors import Actor
from .modules.critics import Critics, repeated
from .modules.losses import action_error, td_loss
from .modules.module import Network
from .training.config import Settings
from .training.learner import Learner, Metrics
from .training.replay import Batch
from .training.stack import Stack
from .training.train_state import TrainState, step_together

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


def _decoded(decoder: Network, states: Tensor, latents: Tensor) -> Tensor:
    return decoder(torch.cat([states, latents], dim=-1)).tanh()


@dataclass(frozen=True, eq=False)
class _Proposer(Actor, stored_as="bcq-continuous-actor"):
    """Draws actions from the VAE, perturbs them, and takes the one that the critic likes best."""

    #: The perturbation network.
    network: Network
    decoder: Network
    critic: Critics
    #: The largest perturbation, shape (M, 1, 1).
    reach: Tensor
    #: The latents (M, 1, samples, 2d) that it acts on with no noise, so as to be a function of s.
    fixed_latents: Tensor

    @property
    def noise_width(self) -> int:
        return self.fixed_latents[0].numel()

    def propose(self, states: Tensor, latents: Tensor) -> Tensor:
        """An action for each state and its latent vector."""
        actions = _decoded(self.decoder, states, latents.clamp(-_LATENT_CLIP, _LATENT_CLIP))
        perturbations = self.network(torch.cat([states, actions], dim=-1)).tanh()
        return (actions + self.reach * perturbations).clamp(-1, 1)

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        (members, rows, _), (samples, width) = states.shape, self.fixed_latents.shape[2:]
        latents = self.fixed_latents.expand(-1, rows, -1, -1) if noise is None else noise
        many = repeated(states, samples)
        actions = self.propose(many, latents.reshape(members, -1, width))
        best = self.critic(many, actions).view(members, rows, -1).argmax(dim=-1)
        options = torch.unflatten(actions, 1, (rows, -1))
        return options.take_along_dim(best[..., None, None], dim=2)[:, :, 0]


class _State(NamedTuple):
    encoder: TrainState[Network]
    decoder: TrainState[Network]
    perturbation: TrainState[Network]
    critics: TrainState[Critics]
    reach: Tensor
    fixed_latents: Tensor

    def proposer(self, perturbation: Network) -> _Proposer:
        critic = self.critics.frozen.first()
        return _Proposer(perturbation, self.decoder.frozen, critic, self.reach, self.fixed_latents)


class ContinuousBCQ(Learner[_State]):
    def init(self, stack: Stack) -> _State:
        states, actions, hidden = stack.state_width, stack.action_width, stack.settings.vae_hidden
        latent = 2 * actions
        shape = (1, stack.settings.acting_samples, latent)
        return _State(
            encoder=TrainState.of(
                stack.mlp("encoder", states + actions, 2 * latent, hidden=hidden)
            ),
            decoder=TrainState.of(stack.mlp("decoder", states + latent, actions, hidden=hidden)),
            perturbation=TrainState.of(
                stack.mlp("perturbation", states + actions, actions), target=True
            ),
            critics=TrainState.of(stack.critics(2), target=True),
            reach=stack.settings.perturbation[:, None, None],
            fixed_latents=stack.tensor(
                [stream(r.seed, "latents").standard_normal(shape) for r in stack.runs]
            ),
        )

    def noise_width(self, stack: Stack) -> int:
        return int(stack.settings.samples + 2) * 2 * stack.action_width

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        encoder, decoder, perturbation, critics = trained = state[:4]
        states, actions = batch.observations, batch.actions
        noise = torch.unflatten(batch.noise, -1, (-1, 2 * actions.shape[-1]))

        mean, log_std = encoder.module(torch.cat([states, actions], dim=-1)).chunk(2, dim=-1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        decoded = _decoded(decoder.module, states, mean + log_std.exp() * noise[:, :, 0])
        model_loss = vae_loss(decoded, actions, mean, log_std)

        many = repeated(batch.next_observations, settings.samples)
        options = state.proposer(perturbation.target).propose(many, noise[:, :, 2:].flatten(1, 2))
        values = torch.unflatten(critics.target(many, options), -1, (-1, settings.samples))
        critic_loss = td_loss(
            critics.module(states, actions), batch.td_target(best_soft_minimum(values))
        )

        proposer = state.proposer(perturbation.module)
        actor_loss = -proposer.critic(states, proposer.propose(states, noise[:, :, 1])).mean(dim=-1)

        # No loss reaches another's network, so one backward pass on their sum serves them all.
        encoder, decoder, perturbation, critics = step_together(
            trained, model_loss + critic_loss + actor_loss, settings.learning_rate
        )
        state = state._replace(
            encoder=encoder,
            decoder=decoder,
            perturbation=perturbation.polyak_update(settings.target_rate),
            critics=critics.polyak_update(settings.target_rate),
        )
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, state: _State) -> tuple[Actor, Critics]:
        return state.proposer(state.perturbation.frozen), state.critics.frozen
