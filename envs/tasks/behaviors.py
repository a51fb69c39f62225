"""A user's behaviour policies, which may be given as tables, functions or `Policy` objects."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from ..data import columns
from ..data.own_actions import choice_space, numbered_actions
from ..errors import InputError, naming
from ..policy import DiscretePolicy, Policy, TablePolicy
from ..types import Array, Space

#: A table of probabilities (states, actions), a policy, or a function of a batch of observations.
#: With discrete actions the function returns probabilities (N, actions), or actions (N,). With
#: continuous ones it also gets a NumPy generator, and returns actions (N, width).
Behavior = ArrayLike | Policy | Callable[..., ArrayLike]


def behavior_policies(
    behaviors: Mapping[str, Behavior], observations: object, own: gymnasium.Space[Any]
) -> dict[str, Policy]:
    """Each behaviour as a policy in these spaces, which are the environment's own."""
    actions = choice_space(own)
    policies: dict[str, Policy] = {}
    for name, behavior in behaviors.items():
        subject = f"behavior {name!r}"
        if not re.fullmatch(r"\w[\w .-]*", name):
            raise InputError(f"{subject}: its name must be made of letters, digits, - and _")
        if isinstance(behavior, Policy):
            policies[name] = behavior
        elif callable(behavior) and isinstance(actions, Discrete):
            policies[name] = _Choosing(subject, behavior, int(actions.n), own)
        elif callable(behavior) and isinstance(actions, Box):
            policies[name] = _Acting(subject, behavior, actions)
        elif isinstance(observations, Discrete) and isinstance(actions, Discrete):
            shape, table = (int(observations.n), int(actions.n)), np.asarray(behavior)
            policies[name] = TablePolicy(columns.probabilities(subject, table, shape))
        else:
            raise InputError(f"{subject} must be a function, since the task is not finite")
    return policies


def uniform_behavior(actions: Space) -> Callable[..., Array]:
    """The behaviour called `random`."""
    if isinstance(actions, Discrete):
        return lambda observations: np.full((len(observations), actions.n), 1 / actions.n)
    low, high = actions.low.ravel(), actions.high.ravel()
    return lambda observations, rng: rng.uniform(low, high, (len(observations), len(low)))


@dataclass
class _Choosing(DiscretePolicy):
    subject: str
    function: Callable[..., Any]
    actions: int
    #: The space whose values the function may return.
    space: gymnasium.Space[Any]
    sampled = True

    def probs(self, observations: ArrayLike) -> Array:
        batch = np.asarray(observations)
        given = np.asarray(self.function(batch))
        if given.shape == (len(batch), *(self.space.shape or ())):
            with naming(self.subject):
                given = numbered_actions(given, self.space)[0]
            chosen = columns.in_space(self.subject, given, Discrete(self.actions))
            return np.asarray(np.eye(self.actions)[chosen])
        return columns.probabilities(self.subject, given, (len(batch), self.actions))


@dataclass
class _Acting(Policy):
    subject: str
    function: Callable[..., Any]
    actions: Box
    sampled = True

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        batch, low, high = np.asarray(observations), self.actions.low, self.actions.high
        given = columns.numbers(self.subject, self.function(batch, rng), len(batch))
        if given.size != len(batch) * low.size:
            shape = len(batch), low.size
            raise InputError(f"{self.subject} must give shape {shape}, not {given.shape}")
        return given.reshape(len(batch), -1).clip(low.ravel(), high.ravel()).astype(np.float32)
