"""Experiment files: TOML, checked whole before any work starts."""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError

from ..algorithms import make_agent
from ..envs.catalog import build, make_task
from ..envs.errors import InputError, explain, unknown
from ..envs.logged import UnreadLog, unread_log
from ..envs.spaces import Kind
from ..envs.task import Task
from ..envs.types import Count, Index
from .experiment import AgentEntry, Experiment, TaskEntry, named

_BUILT_IN = files(__package__) / "experiments"
_Item = TypeVar("_Item")
_Table = TypeVar("_Table", bound=BaseModel)


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


_OneOrMore = Annotated[list[_Item], BeforeValidator(_listed), Field(min_length=1)]


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal[1] = 1
    description: str = ""
    seeds: Count = 5
    first_seed: Index = 0
    curves: StrictBool = True
    agents: _OneOrMore[Any]
    tasks: _OneOrMore[Any]


class _AgentTable(BaseModel):
    """Any other key is a setting of the agent."""

    model_config = ConfigDict(extra="allow")

    name: str
    label: str | None = None
    tasks: _OneOrMore[str] | None = None
    grid: StrictBool = False


class _TaskTable(BaseModel):
    """Any other key is an option of the task."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    label: str | None = None
    size: _OneOrMore[Count] | None = None
    behavior: _OneOrMore[str] | None = None


def built_in_experiments() -> list[str]:
    names = (file.name for file in _BUILT_IN.iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def load_experiment(source: str) -> Experiment:
    """A built-in experiment by name, or a TOML file. Paths in a file are relative to it."""
    path = Path(str(_BUILT_IN / f"{source}.toml") if source in built_in_experiments() else source)
    if not path.is_file():
        if path.suffix or path.parent != Path():
            raise InputError(f"{path}: no such file")
        raise InputError(unknown("experiment", source, built_in_experiments()))
    try:
        return _experiment(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text, as TOML must be ({error})") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _experiment(document: dict[str, Any], path: Path) -> Experiment:
    file = _checked(_File, document, "experiment")
    agents = [a for item in file.agents for a in _agents(_checked(_AgentTable, item, "agents"))]
    label, uses = Counter(agent.label for agent in agents).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} agents are called {label!r}. Give each its own label")
    tasks = _tasks([_checked(_TaskTable, item, "tasks") for item in file.tasks], path.parent)
    for agent in agents:
        named("task", tasks, agent.tasks)
    seeds = range(file.first_seed, file.first_seed + file.seeds)
    return Experiment(path.stem, file.description, seeds, tuple(agents), tasks, file.curves)


def _checked(model: type[_Table], item: object, subject: str) -> _Table:
    try:
        return model.model_validate({"name": item} if isinstance(item, str) else item)
    except ValidationError as error:
        raise explain(error, subject, model.model_fields) from error


def _agents(table: _AgentTable) -> list[AgentEntry]:
    """One agent, or with `grid`, one for each value in its pessimism grid."""
    settings, label = table.model_extra or {}, _checked_label(table.label or table.name)
    agent = make_agent(table.name, **settings)
    only = None if table.tasks is None else tuple(table.tasks)
    if not table.grid:
        return [AgentEntry(label, agent, only)]
    if agent.pessimism is None:
        raise InputError(f"{table.name} has no pessimism, and so no grid")
    points: dict[tuple[str, float], list[Kind]] = defaultdict(list)
    for kind in get_args(Kind):
        pessimism = agent.pessimism.on(kind)
        if pessimism.parameter in settings:
            raise InputError(f"{label} sets {pessimism.parameter}, which its grid would replace")
        for point in product([pessimism.parameter], pessimism.grid):
            points[point].append(kind)
    return [
        AgentEntry(
            f"{label}({key}={value:g})",
            make_agent(table.name, **settings, **{key: value}),
            only,
            tuple(kinds),
        )
        for (key, value), kinds in points.items()
    ]


def _tasks(tables: Sequence[_TaskTable], folder: Path) -> tuple[TaskEntry, ...]:
    """Tables that describe the same task are joined, so that each can sweep something else."""
    entries: list[TaskEntry] = []
    for table in tables:
        source = table.model_dump(exclude={"size", "behavior"}, exclude_none=True)
        index = next((k for k, e in enumerate(entries) if e.source == source), len(entries))
        if index == len(entries):
            task = _task(table, folder)
            entries.append(TaskEntry(_checked_label(table.label or task.name), task, source, ()))
        entry = entries[index]
        sizes: Sequence[int | None] = table.size or [None]
        behaviors: Sequence[str | None] = table.behavior or [None]
        levels = [entry.task.levels(*level) for level in product(sizes, behaviors)]
        entries[index] = replace(entry, levels=tuple(dict.fromkeys([*entry.levels, *levels])))
    label, uses = Counter(entry.label for entry in entries).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} different tasks are called {label!r}. Give each its own label")
    return tuple(entries)


def _task(table: _TaskTable, folder: Path) -> Task | UnreadLog:
    options = dict(table.model_extra or {})
    if "data" in options:
        return build(unread_log, f"task {options['data']}", table.name, folder, **options)
    if table.name is None:
        raise InputError("a task needs the name of a built-in one, or data")
    return make_task(table.name, **options)


def _checked_label(label: str) -> str:
    # A spreadsheet would run a cell that begins with =, +, - or @.
    if not re.match(r"\w", label) or not label.isprintable():
        raise InputError(
            f"{label!r} must be one line that starts with a letter or digit: set label"
        )
    return label
