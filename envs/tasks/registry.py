"""The built-in tasks, by name."""

import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError, validate_call

from ..coverage.levels import Level
from ..errors import InputError, explain, unknown
from .task import Task

_Built = TypeVar("_Built")
_Builder = TypeVar("_Builder", bound=Callable[..., Task])
#: Each task's builder and version.
TASKS: dict[str, tuple[Callable[..., Task], int]] = {}


def built_in(name: str, *, version: int) -> Callable[[_Builder], _Builder]:
    """Register a task's builder. Raise `version` with any change to its data or its scores."""

    def add(builder: _Builder) -> _Builder:
        TASKS[name] = builder, version
        return builder

    return add


def make_task(name: str, /, **options: Any) -> Task:
    """A built-in task, such as `make_task("linear-mdp", d=8)`.

    Args:
        name: One of those that `pessibench list` shows, with or without its version (`-v1`).
        **options: The keyword arguments of the task's builder. Every task takes `gamma`.

    Raises:
        InputError: The name or an option is unknown, or an option's value is out of range.
    """
    plain = plain_name(name)
    builder, version = TASKS[plain]
    parameters = inspect.signature(builder).parameters
    changed = [
        f"{key}={json.dumps(value, default=str)}"
        for key, value in sorted(options.items())
        if key in parameters and value != parameters[key].default
    ]
    suffix = f"({', '.join(changed)})" if changed else ""
    name = f"{plain}-v{version}{suffix}"
    return build(builder, f"task {name}", name, **options)


def plain_name(name: str) -> str:
    """A task's name without its version."""
    plain = {f"{task}-v{version}": task for task, (_, version) in TASKS.items()}.get(name, name)
    if plain not in TASKS:
        raise InputError(unknown("task", name, TASKS))
    return plain


def build(builder: Callable[..., _Built], subject: str, /, *given: Any, **options: Any) -> _Built:
    """Call a builder, with `options` checked against its annotations."""
    try:
        return validate_call(builder)(*given, **options)
    except ValidationError as error:
        keys = list(inspect.signature(builder).parameters)[len(given) :]
        raise explain(error, subject, [*keys, *Level._fields]) from error
