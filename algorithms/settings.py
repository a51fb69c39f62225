"""Questions about an agent's settings: which of them do nothing, and what its grid sets."""

from collections.abc import Collection, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

from gymnasium.spaces import Box, Discrete
from pydantic import ValidationError

from ..envs.errors import InputError, explain
from ..envs.spaces import Kind, kind_of

if TYPE_CHECKING:
    from .agent import Agent

_SPACES = (Discrete(1), Box(0, 1))


class UnusedSettingWarning(UserWarning):
    """A setting was changed from its default, but has no effect."""


class EagerTrainingWarning(UserWarning):
    """A long run could not be compiled."""


def overridden(agent: "Agent", setting: str, *, by: str) -> dict[str, str]:
    """For `unused_settings`: `setting` has no effect once `by` is given."""
    return {} if getattr(agent, by) is None else {setting: f"{by} is given"}


def supported_kinds(agent: "Agent") -> set[Kind]:
    """The kinds of task whose spaces the agent accepts."""
    return {
        kind_of(observations, actions)
        for observations, actions in product(_SPACES, _SPACES)
        if isinstance(observations, agent.observation_spaces)
        and isinstance(actions, agent.action_spaces)
    }


def ignored_settings(agent: "Agent", kinds: Collection[Kind]) -> dict[str, str]:
    """A message for each changed setting that has no effect on any of these kinds of task."""
    unused = [agent.unused_settings(kind) for kind in sorted(kinds)]
    messages = {}
    for name, field in type(agent).model_fields.items():
        if unused and all(name in reasons for reasons in unused):
            value, why = getattr(agent, name), " or ".join(dict.fromkeys(r[name] for r in unused))
            if value != field.default:
                messages[name] = f"{agent.name}: {name}={value!r} has no effect, because {why}"
    return messages


def configured(method: "type[Agent]", settings: Mapping[str, Any]) -> "Agent":
    """The method with these settings, or an InputError that names the bad ones."""
    try:
        return method(**settings)
    except ValidationError as error:
        raise explain(error, f"agent {method.name}", method.model_fields) from error


def pessimism_grid(
    method: "type[Agent]", settings: Mapping[str, Any], kind: Kind
) -> dict[str, "Agent"]:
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
