"""What a task evaluates: a policy, or a mixture of policies."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from .errors import InputError
from .files import write_atomically
from .spaces import as_batch
from .storable import Storable, to_safetensors
from .types import Array

_OTHER_FORMATS = (
    *(".onnx", ".pt", ".pt2", ".pth", ".ckpt", ".pb", ".tflite", ".keras", ".h5", ".hdf5", ".d3"),
    *(".pkl", ".pickle", ".joblib", ".npy", ".npz", ".zip", ".json", ".csv"),
)


class Policy(ABC):
    """A rule for acting. Every method takes a batch of observations, in the environment's units."""

    #: Whether the policy is scored by sampling its actions, or by its most likely ones.
    sampled: bool = False
    #: The agent's own estimate of the discounted value from the start states.
    value_estimate: float | None = None

    @abstractmethod
    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        """An action for each observation: the most likely one, or a sample if given `rng`."""

    def probs(self, observations: ArrayLike) -> Array:
        """The probability of each discrete action, shape (N, actions)."""
        raise NotImplementedError(f"{type(self).__name__} has no action probabilities")

    def q_values(self, observations: ArrayLike) -> Array:
        """The estimated value of each discrete action, shape (N, actions)."""
        raise NotImplementedError(f"{type(self).__name__} has no action values")

    def action_values(self, observations: ArrayLike, actions: ArrayLike) -> Array:
        """The estimated value of one action, discrete or continuous, at each observation."""
        q = self.q_values(observations)
        return np.asarray(q[np.arange(len(q)), np.asarray(actions)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a safetensors file, from which `load_policy` gives it back exactly.

        Raises:
            InputError: The suffix is another format's, such as `.onnx`. Or the policy is code of
                your own, and not data. Every built-in agent's can be saved.
        """
        write_atomically(policy_path(path), to_safetensors(self))


class DiscretePolicy(Policy):
    """A policy over discrete actions. A subclass writes `probs`, from which `act` follows."""

    @abstractmethod
    def probs(self, observations: ArrayLike) -> Array:
        """The probability of each action, shape (N, actions)."""

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        probs = self.probs(observations)
        return np.asarray(probs.argmax(axis=1)) if rng is None else draw(probs, rng)


@dataclass(eq=False)
class DataPolicy(Policy, Storable):
    """A policy that is a dataclass of arrays, and so can be saved and pickled."""

    sampled: bool = field(default=False, kw_only=True)
    value_estimate: float | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class TablePolicy(DataPolicy, DiscretePolicy, stored_as="table-policy"):
    """Action probabilities and, optionally, action values for each numbered state, each (S, A)."""

    table: Array
    q: Array | None = None
    sampled: bool = field(default=True, kw_only=True)

    def probs(self, observations: ArrayLike) -> Array:
        return np.asarray(self.table[as_batch(observations, Discrete(len(self.table)))])

    def q_values(self, observations: ArrayLike) -> Array:
        if self.q is None:
            return super().q_values(observations)
        return np.asarray(self.q[as_batch(observations, Discrete(len(self.table)))])


@dataclass(eq=False)
class Mixture(Storable, stored_as="mixture"):
    """Policies of which one is drawn, uniformly, for each episode.

    It has no `act`: drawing anew at every step would be another policy, with another value.
    """

    #: The policies.
    members: Sequence[Policy]

    def __post_init__(self) -> None:
        self.members = tuple(self.members)
        self.sampled = any(member.sampled for member in self.members)
        estimates = [m.value_estimate for m in self.members if m.value_estimate is not None]
        complete = len(estimates) == len(self.members)
        self.value_estimate = float(np.mean(estimates)) if complete else None

    def draw(self, rng: np.random.Generator) -> Policy:
        """The policy to follow for one episode."""
        return self.members[int(rng.integers(len(self.members)))]

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `Policy.save`."""
        write_atomically(policy_path(path), to_safetensors(self))


def policy_path(path: str | os.PathLike[str]) -> Path:
    """The path to save a policy at, unless its suffix promises another format."""
    path = Path(path)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"{path}: policies are saved as safetensors, and can't be exported as {path.suffix}. "
            f"Save it as {path.stem}.safetensors, which load_policy reads"
        )
    return path


def members_of(policy: Policy | Mixture) -> tuple[Policy, ...]:
    """A mixture's policies, or a lone policy by itself."""
    return tuple(policy.members) if isinstance(policy, Mixture) else (policy,)


class _Sampled(Policy):
    sampled = True

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        return self._policy.act(observations, rng)

    def probs(self, observations: ArrayLike) -> Array:
        return self._policy.probs(observations)


class _Greedy(_Sampled):
    sampled = False


class _GreedyWithTies(_Greedy, DiscretePolicy):
    pass


def scored_by(policy: Policy | Mixture, *, sampling: bool) -> Policy | Mixture:
    """The same policy, to be scored by sampled actions, or else by its likeliest ones."""

    def view(member: Policy) -> Policy:
        if sampling:
            return _Sampled(member)
        return _GreedyWithTies(member) if isinstance(member, DiscretePolicy) else _Greedy(member)

    return Mixture([*map(view, policy.members)]) if isinstance(policy, Mixture) else view(policy)


def tabulated(policy: Policy, states: int, actions: int) -> TablePolicy:
    """Any policy on a finite task as a table, which is scored alike and has the same values."""
    every, q = np.arange(states), None
    has_probs = policy.sampled or isinstance(policy, DiscretePolicy)
    table = policy.probs(every) if has_probs else np.eye(actions)[policy.act(every)]
    with suppress(NotImplementedError):
        q = np.asarray(policy.q_values(every))
    estimate = policy.value_estimate
    return TablePolicy(np.asarray(table), q, sampled=policy.sampled, value_estimate=estimate)


def draw(probs: Array, rng: np.random.Generator) -> Array:
    """One index from each row of probabilities."""
    cumulative = probs.cumsum(axis=1)
    return np.asarray((cumulative <= rng.random((len(probs), 1)) * cumulative[:, -1:]).sum(axis=1))


def greedy(scores: Array, tolerance: float = 0.0) -> Array:
    """Probabilities spread evenly over each row's best scores, so ties favour no action."""
    best = ~(scores < scores.max(axis=1, keepdims=True) - tolerance)
    return np.asarray(best / best.sum(axis=1, keepdims=True))


def scored_probs(policy: Policy, observations: Array, actions: int) -> Array:
    """The distribution over discrete actions by which `policy` is scored."""
    if policy.sampled:
        return policy.probs(observations)
    if isinstance(policy, DiscretePolicy):
        return greedy(policy.probs(observations))
    return np.asarray(np.eye(actions)[policy.act(observations)])


def scored_actions(policy: Policy, observations: Array, rng: np.random.Generator) -> Array:
    """Actions drawn in the way that `policy` is scored."""
    if policy.sampled:
        return policy.act(observations, rng)
    if isinstance(policy, DiscretePolicy):
        return draw(greedy(policy.probs(observations)), rng)
    return policy.act(observations)
