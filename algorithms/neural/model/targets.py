"""What the models predict, (s′ − s, r): its scale, and the part of it that is linear."""

import numpy as np
import torch

from ....envs.data.dataset import Dataset
from ....envs.spaces import standardisation
from ....envs.types import Array
from ..modules.module import stacked
from ..modules.scaling import Scaling, one_hot

_CPU = torch.device("cpu")


def target_moments(data: Dataset, reward_unit: float) -> Array:
    """The mean and the deviation, in the units of a `Batch`. Shape (2, width + 1)."""
    units = np.append(standardisation(data.observations)[1], reward_unit)
    return np.asarray(standardisation(_targets(data)) / units)


def linear_trend(data: Dataset, rows: Array, choices: int) -> Array:
    """Ridge regression of the standardised targets on (s, a, 1), over those `rows` that go on.

    Off the log a network forgets even that a position follows its velocity, and so misses falls.
    """
    rows, scaling = rows[~data.terminals[rows]], Scaling.of([data], _CPU)
    states = scaling.states(stacked([data.observations[rows]], _CPU))
    actions = scaling.actions(stacked([data.actions[rows]], _CPU))
    actions = one_hot(actions, choices) if choices else actions
    inputs = np.column_stack([states[0], actions[0], np.ones(len(rows))])
    mean, std = standardisation(targets := _targets(data))
    gram = inputs.T @ inputs + np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ ((targets[rows] - mean) / std))


def _targets(data: Dataset) -> Array:
    changes = (data.next_observations - data.observations) * ~data.terminals[:, None]
    return np.column_stack([changes, np.float32(data.rewards)])
