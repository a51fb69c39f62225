"""BCQ for continuous actions.

Shapes: K critics, M members of a stack, B transitions, N sampled actions (the paper's n), D
dimensions of an action, and Z = 2D dimensions of a latent vector.
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from gymnasium.spaces import Box
from torch import Tensor

from .....envs.data.dataset import Dataset
from .....envs.streams import stream
from .....envs.types import Count, Probability
from ....hyperparameters import Symbol
from ....neural import (
    Actor,
    Batch,
    Critics,
    Learner,
    Network,
    Settings,
    Stack,
    TrainState,
    step_together,
    td_loss,
)
from ....neural.agent import CriticAgent
from ....neural.hyperparameters import Widths
from ....neural.modules.critics import repeated
from ....neural.modules.losses import action_mse, assert_shapes
from ....neural.training.learner import Metrics
from ....run import Run

_LAMBDA = 0.75
_LATENT_CLIP = 0.5  # as in the authors' code. It keeps samples near the likeliest actions
_LOG_STD_RANGE = (-4.0, 15.0)


class ContinuousBCQ(CriticAgent):
    """BCQ for continuous actions: Q-learning over slightly perturbed samples from a VAE.

    It is Algorithm 1 of Fujimoto, Meger and Precup (2019). A variational auto-encoder (VAE) G
    models the behaviour policy. Its encoder maps (s, a) to a Gaussian q over latent vectors z, and
    its decoder maps s and z to an action ã. A perturbation network ξ moves each coordinate of an
    action by at most Φ. Each step updates all of these, and two critics:

        G:  min E[(ã − a)² + ½ KL(q ‖ N(0, I))],  z ~ q
        Q:  min Σₖ E[(Qₖ(s, a) − y)²]
            y = r + γ max_i [λ min_k Q̄ₖ(s′, aᵢ) + (1 − λ) max_k Q̄ₖ(s′, aᵢ)]
        ξ:  max E[Q₁(s, b + ξ(s, b))],  b ~ G(· | s)

    The Q̄ₖ are the target networks, and λ = 0.75. The aᵢ are n samples from G(· | s′), perturbed by
    the target network of ξ. As in the authors' code, both terms of G's loss are averaged over their
    coordinates, and a sample from G decodes a standard normal z that is clipped to ±0.5.

    `vae_loss` is the first line, `max_soft_clipped_q` computes max_i […], and `perturbation_loss`
    is the last line. The policy, `PerturbedVAEActor`, takes whichever of its perturbed samples has
    the highest Q₁.

    Departures from the paper:
        - The three updates use the weights from before the step, and not each other's results.
        - The trained policy reuses one fixed set of latent vectors, so it is deterministic.
    """

    action_spaces = (Box,)

    perturbation: Annotated[Probability, Symbol("Φ")] = 0.05
    """The largest perturbation of an action from the VAE, where actions span [−1, 1]. A smaller Φ
    is more pessimistic."""
    samples: Annotated[Count, Symbol("n")] = 10
    """The number of actions sampled from the VAE for each TD target. Fewer are more pessimistic."""
    acting_samples: Count = 100
    """The number of actions sampled from the VAE when the trained policy acts. The default is that
    of the authors' code."""
    vae_hidden: Widths | None = None
    """The widths of the VAE's hidden layers. By default they are `hidden`."""

    def learner(self, data: Dataset) -> Learner[Any]:
        return ContinuousBCQLearner()

    def settings_for(self, run: Run) -> dict[str, Any]:
        settings = super().settings_for(run)
        if self.vae_hidden is None:
            settings["vae_hidden"] = settings["hidden"]
        return settings

    def actions_per_transition(self, data: Dataset) -> int:
        return self.samples


def vae_loss(a_decoded: Tensor, a: Tensor, mu: Tensor, log_sigma: Tensor) -> Tensor:
    """E[(ã − a)² + ½ KL(N(μ, σ²) ‖ N(0, 1))], with both terms averaged over coordinates."""
    assert_shapes("MBD, MBD, MBZ, MBZ", a_decoded, a, mu, log_sigma)
    kl = 0.5 * (mu.square() + (2 * log_sigma).exp() - 1) - log_sigma
    return action_mse(a_decoded, a) + 0.5 * kl.mean(dim=(-2, -1))


def max_soft_clipped_q(q: Tensor) -> Tensor:
    """max_i [λ min_k Qₖ(s, aᵢ) + (1 − λ) max_k Qₖ(s, aᵢ)], shape (M, B)."""
    assert_shapes("KMBN", q)
    return torch.lerp(q.amax(dim=0), q.amin(dim=0), _LAMBDA).amax(dim=-1)


def perturbation_loss(q_perturbed: Tensor) -> Tensor:
    """−E[Q₁(s, b + ξ(s, b))], whose gradient is the deterministic policy gradient."""
    assert_shapes("MB", q_perturbed)
    return -q_perturbed.mean(dim=-1)


def _decode(decoder: Network, s: Tensor, z: Tensor) -> Tensor:
    return decoder(torch.cat([s, z], dim=-1)).tanh()


@dataclass(frozen=True, eq=False)
class PerturbedVAEActor(Actor, stored_as="bcq-continuous-actor"):
    """The policy, which samples actions from G, perturbs them, and takes the best under Q₁."""

    network: Network
    """The perturbation network, of which ξ is Φ times the tanh."""
    decoder: Network
    """The decoder of G."""
    critic: Critics
    """Q₁."""
    reach: Tensor
    """Φ, the hyperparameter `perturbation`, shape (M, 1, 1)."""
    fixed_latents: Tensor
    """The latent vectors (M, 1, N, Z) that it uses when it is given no noise."""

    @property
    def noise_width(self) -> int:
        return self.fixed_latents[0].numel()

    def perturbed_samples(self, s: Tensor, z: Tensor) -> Tensor:
        """b + ξ(s, b), where b is decoded from the state s and the clipped latent vector z."""
        b = _decode(self.decoder, s, z.clamp(-_LATENT_CLIP, _LATENT_CLIP))
        xi = self.reach * self.network(torch.cat([s, b], dim=-1)).tanh()
        return (b + xi).clamp(-1, 1)

    def act(self, states: Tensor, noise: Tensor | None) -> Tensor:
        (members, batch_size, _), (n, latent_width) = states.shape, self.fixed_latents.shape[2:]
        z = self.fixed_latents.expand(-1, batch_size, -1, -1) if noise is None else noise
        s = repeated(states, n)
        actions = self.perturbed_samples(s, z.reshape(members, -1, latent_width))
        best = self.critic(s, actions).view(members, batch_size, -1).argmax(dim=-1)
        actions = torch.unflatten(actions, 1, (batch_size, -1))
        return actions.take_along_dim(best[..., None, None], dim=2)[:, :, 0]


class _State(NamedTuple):
    encoder: TrainState[Network]
    decoder: TrainState[Network]
    xi: TrainState[Network]
    critics: TrainState[Critics]
    phi: Tensor
    fixed_latents: Tensor

    def actor_with(self, xi: Network) -> PerturbedVAEActor:
        q1 = self.critics.frozen.first()
        return PerturbedVAEActor(xi, self.decoder.frozen, q1, self.phi, self.fixed_latents)


class ContinuousBCQLearner(Learner[_State]):
    """The training step of `ContinuousBCQ`."""

    def init(self, stack: Stack) -> _State:
        s_width, a_width, z_width = stack.state_width, stack.action_width, 2 * stack.action_width
        hidden, shape = stack.settings.vae_hidden, (1, stack.settings.acting_samples, z_width)
        encoder = stack.mlp("encoder", s_width + a_width, 2 * z_width, hidden=hidden)
        decoder = stack.mlp("decoder", s_width + z_width, a_width, hidden=hidden)
        latents = [stream(run.seed, "latents").standard_normal(shape) for run in stack.runs]
        return _State(
            encoder=TrainState.of(encoder),
            decoder=TrainState.of(decoder),
            xi=TrainState.of(stack.mlp("perturbation", s_width + a_width, a_width), target=True),
            critics=TrainState.of(stack.critics(2), target=True),
            phi=stack.settings.perturbation[:, None, None],
            fixed_latents=stack.tensor(latents),
        )

    def noise_width(self, stack: Stack) -> int:
        """A latent vector for the VAE's update, one for ξ's, and n for the TD target."""
        return int(stack.settings.samples + 2) * 2 * stack.action_width

    def step(self, state: _State, batch: Batch, settings: Settings) -> tuple[_State, Metrics]:
        encoder, decoder, xi, critics = state[:4]
        s, a, n = batch.observations, batch.actions, settings.samples
        noise = torch.unflatten(batch.noise, -1, (-1, 2 * a.shape[-1]))

        mu, log_sigma = encoder.module(torch.cat([s, a], dim=-1)).chunk(2, dim=-1)
        log_sigma = log_sigma.clamp(*_LOG_STD_RANGE)
        z = mu + log_sigma.exp() * noise[:, :, 0]
        behavior_loss = vae_loss(_decode(decoder.module, s, z), a, mu, log_sigma)

        s_next = repeated(batch.next_observations, n)
        a_next = state.actor_with(xi.target).perturbed_samples(
            s_next, noise[:, :, 2:].flatten(1, 2)
        )
        q_next = torch.unflatten(critics.target(s_next, a_next), -1, (-1, n))
        critic_loss = td_loss(critics.module(s, a), batch.td_target(max_soft_clipped_q(q_next)))

        actor = state.actor_with(xi.module)
        actor_loss = perturbation_loss(actor.critic(s, actor.perturbed_samples(s, noise[:, :, 1])))

        # No loss reaches another's network, so one backward pass on their sum serves them all.
        loss = behavior_loss + critic_loss + actor_loss
        encoder, decoder, xi, critics = step_together(state[:4], loss, settings.learning_rate)
        xi, critics = (part.polyak_update(settings.target_rate) for part in (xi, critics))
        state = state._replace(encoder=encoder, decoder=decoder, xi=xi, critics=critics)
        return state, {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def policy(self, state: _State) -> tuple[Actor, Critics]:
        return state.actor_with(state.xi.frozen), state.critics.frozen
