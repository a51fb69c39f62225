"""The feature maps φ(s, a) that every linear function class shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from ....envs.data.dataset import Dataset
from ....envs.errors import InputError
from ....envs.spaces import count, standardisation
from ....envs.storable import Storable
from ....envs.streams import stream
from ....envs.types import Array

_SLACK = 1e-5  # for features that were rounded to single precision


class Features(Storable, ABC):
    kind: ClassVar[str]

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of φ and of θ."""

    @abstractmethod
    def values(self, observations: Array, theta: Array) -> Array:
        """φ(s, a)ᵀθ for every action, shape (N, A)."""


@dataclass(frozen=True, eq=False)
class OneHot(Features, stored_as="one-hot-features"):
    kind = "tabular"
    states: int
    actions: int

    @property
    def size(self) -> int:
        return self.states * self.actions

    def values(self, observations: Array, theta: Array) -> Array:
        return np.asarray(theta.reshape(self.states, self.actions)[observations])


@dataclass(frozen=True, eq=False)
class Given(Features, stored_as="given-features"):
    kind = "linear"
    table: Array  # (S, A, d)

    @property
    def size(self) -> int:
        return int(self.table.shape[-1])

    def values(self, observations: Array, theta: Array) -> Array:
        return np.asarray(self.table[observations] @ theta)


@dataclass(frozen=True, eq=False)
class Fourier(Features, stored_as="fourier-features"):
    """ψ(s) = √(2/K) cos(sᵀW + b), in a block of its own for each action (Rahimi and Recht 2007).

    ψ(s)ᵀψ(s′) approximates a Gaussian kernel on standardised observations.
    """

    kind = "fourier"
    frequencies: Array  # (width, K)
    phases: Array  # (K,)
    mean: Array  # (width,)
    actions: int

    @classmethod
    def draw(cls, data: Dataset, size: int, bandwidth: float, seed: int) -> Self:
        rng = stream(seed, "features")
        mean, std = standardisation(data.observations)
        # The distance between two standardised points grows as the root of their width.
        length = bandwidth * np.sqrt(len(mean)) * std[:, None]
        frequencies = rng.standard_normal((len(mean), size)) / length
        return cls(frequencies, rng.uniform(0, 2 * np.pi, size), mean, count(data.action_space))

    @property
    def size(self) -> int:
        return self.actions * len(self.phases)

    @property
    def amplitude(self) -> float:
        return float(np.sqrt(2 / len(self.phases)))

    def of_states(self, observations: ArrayLike) -> Array:
        """ψ(s), shape (N, K)."""
        angles = (np.asarray(observations) - self.mean) @ self.frequencies + self.phases
        return np.asarray(self.amplitude * np.cos(angles))

    def values(self, observations: Array, theta: Array) -> Array:
        return np.asarray(self.of_states(observations) @ theta.reshape(self.actions, -1).T)


@dataclass(frozen=True, eq=False)
class LinearScores(Storable, stored_as="linear-scores"):
    """offset + φ(s, a)ᵀθ, from a batch of observations to shape (N, A)."""

    features: Features
    theta: Array
    offset: float = 0.0

    def __call__(self, observations: Array) -> Array:
        return self.offset + self.features.values(observations, self.theta)


def scaled_features(data: Dataset) -> Array | None:
    """The data's own features, in units that don't depend on those in which they were given.

    If some units make them weights that add up to 1, as with state aggregation or a linear MDP's
    factors, they get those, and a ridge counts observations. Otherwise each is at most 1 in size.
    """
    if data.features is None:
        return None
    sizes = np.abs(data.features).max(axis=(0, 1))
    if not sizes.any():
        raise InputError(
            "features is 0 everywhere, so no value can be fitted. Leave it out to use a table"
        )
    table = np.asarray(data.features / np.where(sizes > 0, sizes, 1), dtype=np.float64)
    phi = table[table.any(axis=2)]
    weights = np.linalg.lstsq(phi, np.ones(len(phi)))[0]
    factors = np.abs(weights)
    misfit = max(np.abs(phi @ weights - 1).max(), np.abs(np.abs(phi) @ factors - 1).max())
    are_weights = misfit < _SLACK < factors[sizes > 0].min()
    return np.asarray(table * factors) if are_weights else table


def feature_type(data: Dataset) -> type[Features]:
    if data.features is not None:
        return Given
    return OneHot if isinstance(data.observation_space, Discrete) else Fourier
