"""Continuous families whose optimal value and optimal actions are random smooth functions."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag
from scipy.stats import ortho_group

from ...streams import stream
from ...types import Array, Count, Discount, Index
from ..continuous import ContinuousTask
from ..continuous_mdp import ContinuousMDP
from ..cosines import Cosines
from ..registry import register_task

#: Evaluation takes about 7 / (1 − γ) steps.
Gamma = Annotated[Discount, Field(le=0.999)]
_GAIN, _CONTROL, _DRIFT, _NOISE = 0.98, 0.1, 0.03, 0.05
_VALUE_STD = 1.5
_ALIVE_VALUE = 20.0  # above any size of the random part of V*, so that no fall is worth taking
_SAFE_TILT = 0.3  # the probability of a fall is 0 up to this tilt, and rises with the tilt beyond


def slow_rotation(dimensions: int, rng: np.random.Generator) -> Array:
    """Return a matrix that turns each of d/2 random planes by 0.15 to 0.35 radians."""
    angles = rng.uniform(0.15, 0.35, dimensions // 2)
    planes = (np.array([[np.cos(x), -np.sin(x)], [np.sin(x), np.cos(x)]]) for x in angles)
    basis: Array = ortho_group.rvs(dimensions, random_state=rng)
    return np.asarray(basis @ block_diag(*planes) @ basis.T)


def on_sphere(dimensions: int, rng: np.random.Generator) -> Array:
    """Return a random vector whose components have a mean square of 1."""
    vector = rng.standard_normal(dimensions)
    return np.asarray(vector / np.sqrt(np.square(vector).mean()))


@dataclass(frozen=True, kw_only=True, eq=False)
class PlantedMDP(ContinuousMDP):
    """A slowly rotating state, with a planted V* and planted optimal actions."""

    rotation: Array
    wind: Cosines
    value: Cosines
    best: Cosines
    fork: Array | None
    """If given, the optimal actions are two, which lie this far to either side of a centre."""
    tilt: Array | None
    """If given, the unit vector along which an error in the action can cause a fall."""

    def drift(self, states: Array) -> Array:
        return np.asarray(_GAIN * states @ self.rotation.T + _DRIFT * self.wind(states))

    def optimal_value(self, states: Array, noise: float = 0.0) -> Array:
        return np.asarray(
            _VALUE_STD * self.value(states, noise)[:, 0] + _ALIVE_VALUE * self.can_fall
        )

    def best_actions(self, states: Array) -> Array:
        centre = np.tanh(2 * self.best(states))
        if self.fork is None:
            return np.asarray(0.8 * centre[None])
        return np.array([0.3 * centre + self.fork, 0.3 * centre - self.fork])

    def cost(self, errors: Array) -> Array:
        # Two peaks must be narrow, or the action between them would cost little.
        sharpness = 2 if self.fork is None else 8
        return np.asarray(-np.expm1(-sharpness * np.square(errors).mean(axis=-1)))

    @property
    def can_fall(self) -> bool:
        return self.tilt is not None

    def fall_probability(self, states: Array, actions: Array) -> Array:
        if self.tilt is None:
            return super().fall_probability(states, actions)
        tilts = np.abs((actions - self.best_actions(states)) @ self.tilt).min(axis=0)
        return np.asarray((0.2 * (tilts - _SAFE_TILT)).clip(0, 1))


def _planted(
    name: str,
    shape: tuple[int, int],
    gamma: float,
    instance: int,
    *,
    fork: bool = False,
    falls: bool = False,
) -> ContinuousTask:
    """Make a task with this many state and action dimensions."""
    (d, m), rng = shape, stream(instance, name)
    start, rotation = 1.5 * on_sphere(d, rng), slow_rotation(d, rng)
    orbit = np.array([np.linalg.matrix_power(_GAIN * rotation, t) @ start for t in range(40)])
    mdp = PlantedMDP(
        gamma=gamma,
        control=_CONTROL * rng.standard_normal((d, m)) / np.sqrt(m),
        noise=_NOISE,
        start=start,
        rotation=rotation,
        wind=Cosines.draw(d, d, rng),
        value=Cosines.draw(d, 1, rng),
        # It changes sign as the state turns, so that no constant action is good.
        best=Cosines.draw(d, m, rng).odd(orbit),
        fork=rng.choice([-0.6, 0.6], m) if fork else None,
        tilt=on_sphere(m, rng) / np.sqrt(m) if falls else None,
    )
    return ContinuousTask(name, mdp, instance)


@register_task("planted")
def planted(
    *,
    state_dimensions: Annotated[Count, Field(le=256, multiple_of=2)] = 8,
    action_dimensions: Annotated[Count, Field(le=64)] = 3,
    gamma: Gamma = 0.95,
    instance: Index = 0,
) -> ContinuousTask:
    """An 8-dimensional state rotates slowly, and a 3-dimensional action pushes it. The optimal
    value and the optimal action are random smooth functions of the state.

    Args:
        state_dimensions: The size of a state, which must be even.
        action_dimensions: The size of an action.
        gamma: The discount factor.
        instance: The seed from which the MDP is drawn.
    """
    return _planted("planted", (state_dimensions, action_dimensions), gamma, instance)


@register_task("planted-wide")
def planted_wide(*, gamma: Gamma = 0.95, instance: Index = 0) -> ContinuousTask:
    """`planted`, with 32 state dimensions and 8 action dimensions.

    Args:
        gamma: The discount factor.
        instance: The seed from which the MDP is drawn.
    """
    return _planted("planted-wide", (32, 8), gamma, instance)


@register_task("falls")
def falls(*, gamma: Gamma = 0.95, instance: Index = 0) -> ContinuousTask:
    """`planted`, with 6 state and 2 action dimensions, and with a reward for staying up. An action
    that errs too far in one direction can cause a fall, which ends the episode.

    Args:
        gamma: The discount factor.
        instance: The seed from which the MDP is drawn.
    """
    return _planted("falls", (6, 2), gamma, instance, falls=True)


@register_task("fork")
def fork(*, gamma: Gamma = 0.95, instance: Index = 0) -> ContinuousTask:
    """`planted`, with 2 state dimensions and 1 action dimension. Every state has two optimal
    actions, and their mean is a poor one.

    Args:
        gamma: The discount factor.
        instance: The seed from which the MDP is drawn.
    """
    return _planted("fork", (2, 1), gamma, instance, fork=True)


@register_task("fork-wide")
def fork_wide(*, gamma: Gamma = 0.95, instance: Index = 0) -> ContinuousTask:
    """`fork`, with 10 state dimensions and 2 action dimensions.

    Args:
        gamma: The discount factor.
        instance: The seed from which the MDP is drawn.
    """
    return _planted("fork-wide", (10, 2), gamma, instance, fork=True)


@register_task("falls-wide")
def falls_wide(*, gamma: Gamma = 0.95, instance: Index = 0) -> ContinuousTask:
    """`falls`, with 16 state dimensions and 6 action dimensions.

    Args:
        gamma: The discount factor.
        instance: The seed from which the MDP is drawn.
    """
    return _planted("falls-wide", (16, 6), gamma, instance, falls=True)
