"""Agents by name."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from ..envs.errors import InputError, explain, unknown
from .agent import Agent
from .own_code import OwnCode, code_behind, is_ours, load_file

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
        code_of(agent)  # read now, while the files still hold what was run
        return agent

    return add


@cache
def code_of(agent: type[Agent]) -> OwnCode:
    """What an agent is made of beyond pessibench. A built-in one has none."""
    ancestors = agent.__mro__[: agent.__mro__.index(Agent)]
    modules = {ancestor.__module__ for ancestor in ancestors}
    return OwnCode.joined(code_behind(name) for name in modules if not is_ours(name))


def agent_names() -> list[str]:
    """The registered ones, and those that installed packages offer as entry points."""
    return sorted({*AGENTS, *entry_points(group=_ENTRY_POINTS).names})


def agents_in(file: Path) -> list[str]:
    """Run a Python file, and give the names that it registers."""
    modules = load_file(file).modules
    if not (names := [name for name, agent in AGENTS.items() if agent.__module__ in modules]):
        raise InputError(f'{file} registers no agent. Put @register("a-name") above its class')
    return names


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
