"""Networks that give each discrete action a number, in the class that `hidden` asks for."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Discrete

from ....envs.spaces import count, standardisation
from ....envs.streams import stream
from ....envs.types import Array
from ...agent import Run
from ...linear.features import Fourier, Given, OneHot
from ...linear.function_class import LinearClass
from .module import stacked
from .networks import MLP, FourierLinear, GivenLinear, Network, OneHotMLP, Table, initial_layers

_WHITENING_ROWS = 10_000
_WHITENING_FLOOR = 1e-3  # of the largest eigenvalue


def mlp_scorer(runs: Sequence[Run], role: str, hidden: Sequence[int]) -> Network:
    data, device = runs[0].data, torch.device(runs[0].device)
    rngs = [stream(run.seed, "weights", role) for run in runs]
    actions = count(data.action_space)
    if isinstance(data.observation_space, Discrete):
        states = count(data.observation_space)
        layers = initial_layers([states, *hidden, actions], rngs, device)
        layers[0] *= states**0.5  # one input is lit at a time
        return OneHotMLP(layers)
    centres, spreads = zip(*(standardisation(run.data.observations) for run in runs), strict=True)
    layers = initial_layers([data.observations.shape[1], *hidden, actions], rngs, device)
    return MLP(layers, [stacked(centres, device)[:, None], stacked(spreads, device)[:, None]])


def linear_scorer(runs: Sequence[Run], linear_class: LinearClass) -> Network:
    """φᵀθ on the very features that `bcp` gets, starting from 0.

    Dense features are whitened. That leaves the class as it is, and lets gradient descent converge.
    """
    device = torch.device(runs[0].device)
    tables, fouriers = [], []
    for run in runs:
        features = linear_class.features(run)
        rng = stream(run.seed, "whitening")
        rows = rng.integers(len(run.data), size=_WHITENING_ROWS)
        states, actions = run.data.observations[rows], run.data.actions[rows]
        if isinstance(features, OneHot):
            return Table([torch.zeros(len(runs), features.states, features.actions, device=device)])
        if isinstance(features, Given):
            whitened = features.table @ _whitening(features.table[states, actions])
            tables.append(whitened.reshape(-1, whitened.shape[-1]).T.copy())
        elif isinstance(features, Fourier):
            basis = _whitening(features.of_states(states)) * features.amplitude
            fouriers.append(
                (features.mean[None], features.frequencies, features.phases[None], basis)
            )
    width = count(runs[0].data.action_space)
    if tables:
        theta = torch.zeros(len(runs), len(tables[0]), 1, device=device)
        return GivenLinear([theta], [stacked(tables, device)], width)
    theta = torch.zeros(len(runs), linear_class.fourier_features, width, device=device)
    return FourierLinear([theta], [stacked(part, device) for part in zip(*fouriers, strict=True)])


def _whitening(features: Array) -> Array:
    """A basis in which features are uncorrelated, with a squared norm of about 1 or less."""
    variances, directions = np.linalg.eigh(features.T @ features / len(features))
    floor = _WHITENING_FLOOR * variances[-1] or 1.0
    return np.asarray(directions / np.sqrt((variances + floor) * len(variances)))
