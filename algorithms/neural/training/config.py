"""An agent's settings as a step sees them: with defaults filled in, and a value for each member."""

from collections.abc import Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ..modules.module import stacked


class Settings(SimpleNamespace):
    """The settings of a stack, as attributes.

    A setting that is a float is a tensor of shape (M,), since members may differ in it. Any other,
    such as a count of critics, is the same for all, and is a plain value.

    Besides the agent's own, there are:
        learning_rate: The rate for this step, which falls to 0 if `anneal` is set.
        peak_learning_rate: The rate before annealing.
        anneal_factor: The first of those over the second, for other rates that should fall too.
        progress: The share of the steps that have been taken.
        discount: γ.
        phase: What `Learner.phase` gave for this step.
    """


def stacked_settings(members: Sequence[Mapping[str, Any]], device: torch.device) -> Settings:
    """From each member's own settings, whose `structure` must be the same."""
    first = members[0]
    floats = [name for name, value in first.items() if isinstance(value, float)]
    varying = {name: stacked([member[name] for member in members], device) for name in floats}
    return Settings(**{**first, **varying})


def structure(settings: Mapping[str, Any]) -> Hashable:
    """What runs must have in common to be stacked: every setting that is not a float."""
    return repr([(name, float if isinstance(x, float) else x) for name, x in settings.items()])
