"""The built-in tasks, by name."""

import inspect
import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError, validate_call

from .control import acrobot, cartpole, pendulum
from .errors import InputError, explain, unknown
from .gridworld import gridworld
from .levels import Level
from .sepsis import icu_sepsis
from .synthetic import linear_mdp, random_mdp
from .task import Task

_Built = TypeVar("_Built")
#: Each task's builder and version. Raise the version with any change to its data or its scores.
TASKS: dict[str, tuple[Callable[..., Task], int]] = {
    "random-mdp": (random_mdp, 1),
    "gridworld": (gridworld, 1),
    "linear-mdp": (linear_mdp, 1),
    "icu-sepsis": (icu_sepsis, 1),
    "cartpole": (cartpole, 1),
    "acrobot": (acrobot, 1),
    "pendulum": (pendulum, 1),
}


def make_task(name: str, /, **options: Any) -> Task:
    """A built-in task, such as `make_task("linear-mdp", d=8)`. The name may carry its version."""
    plain = {f"{task}-v{version}": task for task, (_, version) in TASKS.items()}.get(name, name)
    if plain not in TASKS:
        raise InputError(unknown("task", name, TASKS))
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


def build(builder: Callable[..., _Built], subject: str, /, *given: Any, **options: Any) -> _Built:
    """Call a builder, with `options` checked against its annotations."""
    try:
        return validate_call(builder)(*given, **options)
    except ValidationError as error:
        keys = list(inspect.signature(builder).parameters)[len(given) :]
        raise explain(error, subject, [*keys, *Level._fields]) from error
