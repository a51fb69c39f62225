"""Agents by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from ..envs.errors import InputError, explain, unknown
from .agent import Agent

AGENTS: dict[str, type[Agent]] = {}
_AgentClass = TypeVar("_AgentClass", bound=type[Agent])


def register(name: str) -> Callable[[_AgentClass], _AgentClass]:
    """A class decorator that makes an agent known to `make_agent` and to experiments."""

    def add(agent: _AgentClass) -> _AgentClass:
        # The same class may be defined again, as when a notebook's cell is run twice.
        if name in AGENTS and repr(AGENTS[name]) != repr(agent):
            raise InputError(f"the agent name {name!r} is taken by {AGENTS[name].__qualname__}")
        agent.name = name
        AGENTS[name] = agent
        return agent

    return add


def make_agent(name: str, /, **settings: Any) -> Agent:
    """A registered agent, such as `make_agent("bcp", lam=100.0)`. Unknown settings are refused."""
    if name not in AGENTS:
        raise InputError(unknown("agent", name, sorted(AGENTS)))
    try:
        return AGENTS[name](**settings)
    except ValidationError as error:
        raise explain(error, f"agent {name}", AGENTS[name].model_fields) from error
