"""The Gaussian ensemble of dynamics that MOPO and MOReL share."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ...envs.data.dataset import Dataset
from ...envs.data.subsets import subset
from ...envs.spaces import standardisation
from ...envs.streams import stream
from ...envs.types import Array
from ..agent import Run
from .modules.module import Module, Network
from .modules.scaling import one_hot
from .trainer import take_steps
from .training.config import Settings
from .training.learner import Learner, Metrics
from .training.replay import Batch, Replay
from .training.stack import Stack
from .training.train_state import TrainState
from .training.tree import tree_map

MODELS, ELITES = 7, 5
_RATE = 3e-3
_LOG_STD_RANGE = (-5.0, 0.5)  # in deviations of the logged changes
_HELD_OUT_SHARE, _ROWS_MEASURED = 0.1, 2000


class Prediction(NamedTuple):
    """Of the change of state and the reward, standardised: (M, models, B, width + 1)."""

    mean: Tensor
    log_std: Tensor
    end_logit: Tensor  # (M, models, B)

    @property
    def largest_deviation(self) -> Tensor:
        """max over models of ‖σ‖. Shape (M, B)."""
        return (2 * self.log_std).exp().sum(dim=-1).amax(dim=1).sqrt()

    @property
    def disagreement(self) -> Tensor:
        """The largest distance between two models' means. Shape (M, B)."""
        gaps = self.mean[:, :, None] - self.mean[:, None]
        return gaps.square().sum(dim=-1).amax(dim=(1, 2)).sqrt()


def model_loss(prediction: Prediction, targets: Tensor, terminals: Tensor) -> Tensor:
    """The negative log likelihood, up to a constant, of each model. Shape (M, models).

    The last target is the reward. The others count only where the episode goes on.
    """
    mean, log_std, end_logit = prediction
    surprise = 0.5 * ((targets - mean) / log_std.exp()).square() + log_std
    ends = binary_cross_entropy_with_logits(
        end_logit, terminals.expand_as(end_logit), reduction="none"
    )
    return ((1 - terminals) * surprise[..., :-1].sum(dim=-1) + surprise[..., -1] + ends).mean(
        dim=-1
    )


@dataclass(frozen=True, eq=False)
class Dynamics(Module):
    """Each member's models of (s′ − s, r, end), in the units of a `Batch`."""

    network: Network
    #: The mean and the deviation of the logged (s′ − s, r), each (M, 1, 1, width + 1).
    mean: Tensor
    std: Tensor
    #: The number of discrete actions, or 0 for continuous ones.
    choices: int

    def __call__(self, states: Tensor, actions: Tensor) -> Prediction:
        """Every model's prediction."""
        actions = one_hot(actions, self.choices) if self.choices else actions
        outputs = self.network(torch.cat([states, actions], dim=-1)).transpose(0, 1)
        mean, log_std = outputs[..., :-1].chunk(2, dim=-1)
        low, high = _LOG_STD_RANGE
        log_std = low + softplus(high - softplus(high - log_std) - low)
        return Prediction(mean, log_std, outputs[..., -1])

    def loss(self, batch: Batch) -> Tensor:
        """Each model's negative log likelihood, shape (M, models)."""
        changes = batch.next_observations - batch.observations
        targets = torch.cat([changes, batch.rewards[..., None]], dim=-1)[:, None]
        prediction = self(batch.observations, batch.actions)
        return model_loss(prediction, (targets - self.mean) / self.std, batch.terminals[:, None])

    def sample(self, prediction: Prediction, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """s′ − s, r and the end, by a random model for each row. noise is (M, B, width + 3)."""
        models = prediction.mean.shape[1]
        which, end = torch.special.ndtr(noise[..., :2]).unbind(dim=-1)
        chosen = (which * models).long().clamp(max=models - 1)[:, None]
        mean, log_std = (x.take_along_dim(chosen[..., None], dim=1) for x in prediction[:2])
        drawn = (self.mean + self.std * (mean + log_std.exp() * noise[:, None, :, 2:]))[:, 0]
        ended = end < prediction.end_logit.take_along_dim(chosen, dim=1)[:, 0].sigmoid()
        return drawn[..., :-1], drawn[..., -1], ended

    def elites(self, held_out: Batch) -> Self:
        """Only the models that fit `held_out` best."""
        best = self.loss(held_out).argsort(dim=1, stable=True)[:, :ELITES]
        weights = self.parameters.view(len(best), MODELS, -1).take_along_dim(best[..., None], dim=1)
        return replace(
            self, network=replace(self.network, weights=weights.flatten(1), ensemble=ELITES)
        )


class _Fit(Learner[TrainState[Dynamics]]):
    def init(self, stack: Stack) -> TrainState[Dynamics]:
        width, hidden = stack.state_width, stack.settings.model_hidden
        network = stack.mlp(
            "model", width + stack.action_width, 2 * (width + 1) + 1, hidden=hidden, ensemble=MODELS
        )
        units = (own["reward_unit"] for own in stack.member_settings)
        moments = stack.tensor([*map(_target_moments, stack.runs, units)])
        mean, std = moments[:, None, :1].contiguous(), moments[:, None, 1:].contiguous()
        return TrainState.of(Dynamics(network, mean, std, stack.action_width * stack.discrete))

    def step(
        self, state: TrainState[Dynamics], batch: Batch, settings: Settings
    ) -> tuple[TrainState[Dynamics], Metrics]:
        return state.step(state.module.loss(batch), _RATE * settings.anneal_factor), {}


def fit_dynamics(stack: Stack) -> tuple[Dynamics, Prediction]:
    """The elites, and what they predict for logged rows that they weren't trained on."""
    keys = [
        (run.data, run.seed, own["reward_unit"])
        for run, own in zip(stack.runs, stack.member_settings, strict=True)
    ]
    # The points of a grid have the same data and seed, and so the same models.
    firsts = [keys.index(key) for key in dict.fromkeys(keys)]
    distinct = Stack([stack.runs[k] for k in firsts], [stack.member_settings[k] for k in firsts])
    places = [firsts.index(keys.index(key)) for key in keys]
    return tree_map(lambda leaf: leaf[places], _fitted(distinct))


def _fitted(stack: Stack) -> tuple[Dynamics, Prediction]:
    training, held_out = zip(*map(_split, stack.runs), strict=True)
    own = {"steps": stack.settings.model_steps, "warm_steps": 0, "anneal": True}
    settings = Settings(**vars(stack.settings) | own)
    dynamics = take_steps(_Fit(), stack, settings, datasets=training).frozen
    replay = Replay(stack, _ROWS_MEASURED, datasets=held_out)
    batch = tree_map(lambda leaf: leaf[0], replay.batches(*replay.draw(1)))
    dynamics = dynamics.elites(batch)
    return dynamics, dynamics(batch.observations, batch.actions)


def _split(run: Run) -> tuple[Dataset, Dataset]:
    """Rows to train on, and rows to measure on. A log too short to spare one uses its own."""
    rows = stream(run.seed, "held out").permutation(len(run.data))
    spared = min(int(_HELD_OUT_SHARE * len(rows)), _ROWS_MEASURED)
    return subset(run.data, np.sort(rows[spared:])), subset(
        run.data, np.sort(rows[: spared or None])
    )


def _target_moments(run: Run, reward_unit: float) -> Array:
    data = run.data
    changes = (data.next_observations - data.observations) * ~data.terminals[:, None]
    moments = standardisation(np.column_stack([changes, np.float32(data.rewards)]))
    return np.asarray(moments / np.append(standardisation(data.observations)[1], reward_unit))
