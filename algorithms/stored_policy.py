"""A policy as plain arrays, in a file that runs no code: a table, or a small network."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import softmax

from ..envs.errors import InputError
from ..envs.files import write_atomically
from ..envs.io.encoding import TableEncoding
from ..envs.policy import Mixture, Policy, draw, scored_actions
from ..envs.spaces import as_batch
from ..envs.storable import FORMAT_VERSION, METADATA_KEY, from_structure
from ..envs.types import Array

_FORMAT_VERSION = 1  # of a StoredPolicy's file
_DAMAGE = (
    *(SafetensorError, OSError, KeyError, TypeError, ValueError),
    *(AttributeError, AssertionError, RecursionError),
)
_LARGEST_OWN_NUMBER = 10_000


class About(BaseModel):
    agent: str
    discrete: bool
    sampled: bool
    coding: TableEncoding | None


class ArrayPolicy(Policy):
    """A policy that is computed from named arrays, which hold a table or a small network.

    `table` has a row for each state, and a last one for any other state. In a network, `centre`
    and `spread` standardise the input to ReLU layers `0.weight`, `0.bias`, …. Their outputs are
    logits, or actions before they are clipped to `low` and `high`.
    """

    def __init__(self, arrays: Mapping[str, Array], *, discrete: bool, sampled: bool) -> None:
        self.arrays, self.discrete, self.sampled = dict(arrays), discrete, sampled

    def probs(self, observations: ArrayLike) -> Array:
        return self._outputs(observations) if self.discrete else super().probs(observations)

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        if not self.discrete:
            return self._outputs(observations)
        probs = self.probs(observations)
        return np.asarray(probs.argmax(axis=1)) if rng is None else draw(probs, rng)

    def _outputs(self, observations: ArrayLike) -> Array:
        arrays = self.arrays
        if "table" in arrays:
            return np.asarray(
                arrays["table"][as_batch(observations, Discrete(len(arrays["table"])))]
            )
        inputs = as_batch(observations, Box(-np.inf, np.inf, arrays["centre"].shape))
        outputs = (inputs - arrays["centre"]) / arrays["spread"]
        for k in range(sum(name.endswith(".weight") for name in arrays)):
            outputs = (outputs.clip(min=0) if k else outputs) @ arrays[f"{k}.weight"] + arrays[
                f"{k}.bias"
            ]
        if self.discrete:
            return np.asarray(softmax(outputs, axis=1))
        return np.asarray(outputs.clip(arrays["low"], arrays["high"]), dtype=np.float32)


class StoredPolicy(Policy):
    """A policy that `pessibench compare` chose, which speaks in the log's own columns and labels.

    It takes observations as the log had them: a DataFrame, a dict of columns, or an array.
    Actions that were logged as whole numbers keep them. Others are numbered as in `labels`.
    """

    def __init__(self, formula: ArrayPolicy, agent: str, coding: TableEncoding | None) -> None:
        self._formula, self._coding = formula, coding
        self.agent, self.sampled = agent, formula.sampled
        self.labels = coding.actions if coding else None
        self._own_numbers = None
        if self.labels and all(x.isdecimal() and int(x) < _LARGEST_OWN_NUMBER for x in self.labels):
            self._own_numbers = np.array(list(map(int, self.labels)))

    def decide(self, observations: Any, rng: np.random.Generator | None = None) -> Array:
        """An action for each row, by its label, sampled if that is how the policy was judged."""
        rng = rng or np.random.default_rng()
        chosen = scored_actions(self._formula, self._coded(observations), rng)
        if self._own_numbers is not None:
            return np.asarray(self._own_numbers[chosen])
        return chosen if self.labels is None else np.array(self.labels)[chosen]

    def act(self, observations: Any, rng: np.random.Generator | None = None) -> Array:
        chosen = self._formula.act(self._coded(observations), rng)
        return chosen if self._own_numbers is None else np.asarray(self._own_numbers[chosen])

    def probs(self, observations: Any) -> Array:
        probs = self._formula.probs(self._coded(observations))
        if self._own_numbers is None:
            return probs
        return np.asarray(
            probs @ (self._own_numbers[:, None] == np.arange(self._own_numbers.max() + 1))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `load_policy` reads."""
        write_atomically(Path(path), self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of that file."""
        formula = self._formula
        about = About(
            agent=self.agent, discrete=formula.discrete, sampled=self.sampled, coding=self._coding
        )
        metadata = {"format_version": str(_FORMAT_VERSION), "about": about.model_dump_json()}
        arrays = {name: np.ascontiguousarray(array) for name, array in formula.arrays.items()}
        return save(arrays, metadata)

    def _coded(self, observations: Any) -> Any:
        return observations if self._coding is None else self._coding.observations(observations)


def load_policy(path: str | os.PathLike[str]) -> Any:
    """Read a saved policy. The file holds arrays and JSON, and runs no code.

    Returns:
        What `save` or `run --save-policies` wrote: a `Policy` or a `Mixture`. From the file of
        `pessibench compare`, a policy that also has `decide`.

    Raises:
        InputError: It is not such a file, or a newer release wrote it.
    """
    try:
        with safe_open(os.fspath(path), "numpy") as file:
            about = file.metadata()
            about = json.loads(about[METADATA_KEY]) if METADATA_KEY in about else about
            if (version := int(about["format_version"])) <= FORMAT_VERSION:
                arrays = {name: file.get_tensor(name) for name in list(file.keys())}
                return _policy_of(version, about, arrays)
    except _DAMAGE as error:
        raise InputError(f"{path} is not a policy that pessibench saved ({error})") from error
    raise InputError(f"{path} was written by a newer pessibench. Upgrade to read it")


def _policy_of(version: int, about: Mapping[str, Any], arrays: Mapping[str, Array]) -> object:
    if version == _FORMAT_VERSION:
        facts = About.model_validate_json(about["about"])
        formula = ArrayPolicy(arrays, discrete=facts.discrete, sampled=facts.sampled)
        return StoredPolicy(formula, facts.agent, facts.coding)
    if not isinstance(policy := from_structure(about["policy"], arrays), Policy | Mixture):
        raise ValueError(f"it holds only data of type {type(policy).__name__}")
    return policy
