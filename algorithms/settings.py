"""Making an agent from its settings, and from each point of its grid."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ..envs.errors import InputError, explain
from ..envs.spaces import Kind
from .agent import Agent
from .scales import Default


class EagerTrainingWarning(UserWarning):
    """A long run could not be compiled."""


def overridden(agent: Agent, setting: str, *, by: str) -> dict[str, str]:
    """For `unused_settings`: `setting` has no effect once `by` is given."""
    return {} if getattr(agent, by) is None else {setting: f"{by} is given"}


def configured(method: type[Agent], settings: Mapping[str, Any]) -> Agent:
    """The method with these settings, or an InputError that names the bad ones."""
    try:
        return method(**settings)
    except ValidationError as error:
        raise explain(error, f"agent {method.name}", method.model_fields) from error


def pessimism_grid(
    method: type[Agent], settings: Mapping[str, Any], kind: Kind
) -> dict[str, Agent]:
    """The method at each value of its pessimism grid, by labels such as `beta_scale=0.1`."""
    if method.pessimism is None:
        raise InputError(f"{method.name} has no pessimism, and so no grid")
    pessimism = method.pessimism.on(kind)
    name = pessimism.parameter
    if name in settings:
        raise InputError(f"{method.name} sets {name}, which its grid would replace")
    if reason := configured(method, settings).unused_settings(kind).get(name):
        raise InputError(
            f"{method.name}'s grid would train the same policy at every point: "
            f"{name} has no effect, because {reason}"
        )
    return {f"{name}={x:g}": configured(method, {**settings, name: x}) for x in pessimism.grid}


def default_of(method: type[Agent], setting: str, kind: Kind) -> Any:
    """A setting's default on one kind of task. A `Default` in its annotation gives one for each."""
    declared = method.model_fields[setting]
    by_kind = [found.on(kind) for found in declared.metadata if isinstance(found, Default)]
    return by_kind[0] if by_kind and declared.default is None else declared.default
