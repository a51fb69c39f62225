"""The Gaussian ensemble of dynamics that MOPO and MOReL share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from ...envs.data.dataset import Dataset
from ...envs.data.subsets import subset
from ...envs.spaces import standardisation
from ...envs.streams import stream
from ...envs.types import Array
from ..agent import Run
from .modules.module import Part, stacked
from .modules.networks import Network, Perceptron
from .modules.scaling import Scaling, one_hot
from .training.config import Plan
from .training.optimiser import Optimiser
from .training.replay import Batch, Replay
from .training.trainer import Metrics, Trainee, take_steps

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


class Ensemble(Part):
    """Each member's models of (s′ − s, r, end). It takes observations as they are logged."""

    def __init__(self, runs: Sequence[Run], hidden: Sequence[int]) -> None:
        data, device = runs[0].data, torch.device(runs[0].device)
        space, width = data.action_space, data.observations.shape[1]
        self._scaling = Scaling(runs)
        self._choices = int(space.n) if isinstance(space, Discrete) else 0
        moments = stacked([_target_moments(run.data) for run in runs], device)
        self._centre, self._spread = moments[:, None, :1], moments[:, None, 1:]
        widths = [width + self._scaling.action_width, *hidden, 2 * (width + 1) + 1]
        rngs = [stream(run.seed, "weights", f"model {k}") for run in runs for k in range(MODELS)]
        self.network: Network = Perceptron(widths, rngs, device)

    def __call__(self, observations: Tensor, actions: Tensor, *, frozen: bool = True) -> Prediction:
        """Every model's prediction, for actions that are scaled or one-hot."""
        inputs = torch.cat([self._scaling.states(observations), actions], dim=-1)
        models = len(self.network.weights[0]) // len(inputs)
        outputs = self.network(inputs.repeat_interleave(models, dim=0), frozen=frozen)
        outputs = torch.unflatten(outputs, 0, (-1, models))
        mean, log_std = outputs[..., :-1].chunk(2, dim=-1)
        low, high = _LOG_STD_RANGE
        log_std = low + softplus(high - softplus(high - log_std) - low)
        return Prediction(mean, log_std, outputs[..., -1])

    def on_logged(self, batch: Batch, *, frozen: bool = True) -> Prediction:
        choices, logged = self._choices, batch.actions
        actions = one_hot(logged, choices) if choices else self._scaling.actions(logged)
        return self(batch.observations, actions, frozen=frozen)

    def loss(self, batch: Batch) -> Tensor:
        changes = batch.next_observations - batch.observations
        targets = torch.cat([changes, batch.rewards[..., None]], dim=-1)[:, None]
        prediction = self.on_logged(batch, frozen=False)
        return model_loss(
            prediction, (targets - self._centre) / self._spread, batch.terminals[:, None]
        )

    def sample(self, prediction: Prediction, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """s′ − s, r and the end, by a random model for each row. noise is (M, B, width + 3)."""
        models = prediction.mean.shape[1]
        which, end = torch.special.ndtr(noise[..., :2]).unbind(dim=-1)
        chosen = (which * models).long().clamp(max=models - 1)[:, None]
        mean, log_std = (x.take_along_dim(chosen[..., None], dim=1) for x in prediction[:2])
        drawn = (self._centre + self._spread * (mean + log_std.exp() * noise[:, None, :, 2:]))[:, 0]
        ended = end < prediction.end_logit.take_along_dim(chosen, dim=1)[:, 0].sigmoid()
        return drawn[..., :-1], drawn[..., -1], ended

    def keep_best(self, held_out: Batch) -> None:
        best = self.loss(held_out).argsort(dim=1, stable=True)[:, :ELITES]
        firsts = MODELS * torch.arange(len(best), device=best.device)[:, None]
        self.network = self.network.chosen((firsts + best).flatten())


def fit_ensemble(
    runs: Sequence[Run], plan: Plan, hidden: Sequence[int], steps: int
) -> tuple[Ensemble, Prediction]:
    """The elites, and what they predict for logged rows that they weren't trained on."""
    ensemble = Ensemble(runs, hidden)
    training, held_out = zip(*map(_split, runs), strict=True)
    take_steps(_Fit(ensemble), training, replace(plan, steps=steps, anneal=True))
    replay = Replay(held_out, _ROWS_MEASURED)
    batch = replay.batch(replay.draw_rows(1)[0], torch.empty(0))
    ensemble.keep_best(batch)
    return ensemble, ensemble.on_logged(batch)


class _Fit(Trainee):
    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.optimiser = Optimiser([ensemble.network], _RATE)
        self.annealed = (self.optimiser,)

    def update(self, batch: Batch) -> Metrics:
        self.optimiser.descend(self.ensemble.loss(batch))
        return {}


def _split(run: Run) -> tuple[Run, Run]:
    """A log too short to spare a row is measured on its own rows."""
    rows = stream(run.seed, "held out").permutation(len(run.data))
    spared = min(int(_HELD_OUT_SHARE * len(rows)), _ROWS_MEASURED)
    parts = rows[spared:], rows[: spared or None]
    training, held_out = (replace(run, data=subset(run.data, np.sort(part))) for part in parts)
    return training, held_out


def _target_moments(data: Dataset) -> list[Array]:
    changes = (data.next_observations - data.observations) * ~data.terminals[:, None]
    return list(standardisation(np.column_stack([changes, np.float32(data.rewards)])))
