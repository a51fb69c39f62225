"""Agents by name."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, TypeVar

from pydantic import ValidationError

from ..envs.errors import InputError, explain, unknown
from .agent import Agent

AGENTS: dict[str, type[Agent]] = {}
_ENTRY_POINTS = "pessibench.agents"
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


def agent_names() -> list[str]:
    """The registered ones, and those that installed packages offer as entry points."""
    return sorted({*AGENTS, *entry_points(group=_ENTRY_POINTS).names})


def make_agent(name: str, /, **settings: Any) -> Agent:
    """A registered agent, such as `make_agent("bcp", lam=100.0)`. Unknown settings are refused."""
    if name not in AGENTS:
        for offered in entry_points(group=_ENTRY_POINTS, name=name):
            offered.load()  # which registers it
    if name not in AGENTS:
        raise InputError(unknown("agent", name, agent_names()))
    try:
        return AGENTS[name](**settings)
    except ValidationError as error:
        raise explain(error, f"agent {name}", AGENTS[name].model_fields) from error
