"""Tasks by name."""

import inspect
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, TypeVar

from pydantic import ValidationError, validate_call

from ..coverage.levels import Level
from ..errors import InputError, explain, unknown
from .options import CommonOptions, finished, split_options
from .task import Task

_Built = TypeVar("_Built")
_Builder = TypeVar("_Builder", bound=Callable[..., Task])
_ENTRY_POINTS = "pessibench.tasks"
#: Each task's builder and version.
TASKS: dict[str, tuple[Callable[..., Task], int]] = {}
#: The options that give a task as it was, for the experiment files that name that version.
_EARLIER_VERSIONS: dict[str, dict[str, Any]] = {"pointmaze-v1": {"start_noise": 0.0}}


def register_task(name: str, *, version: int = 1) -> Callable[[_Builder], _Builder]:
    """A decorator that makes a task known to `make_task` and to experiments.

    It goes on a function that returns what `exact_task` or `simulated_task` gives. The function's
    keyword arguments become the task's options, and are checked against their annotations.

    Args:
        name: What experiments call the task. Results add its version, as in `maze-v1`.
        version: Raise it with any change to the task's data or its scores.

    Raises:
        InputError: Another function has this name already.
    """

    def add(builder: _Builder) -> _Builder:
        # The same function may be defined again, as when a notebook's cell is run twice.
        if name in TASKS and _home(TASKS[name][0]) != _home(builder):
            raise InputError(f"the task name {name!r} is taken by {_home(TASKS[name][0])}")
        TASKS[name] = builder, version
        return builder

    return add


def task_names() -> list[str]:
    """The registered ones, and those that installed packages offer as entry points."""
    return list(dict.fromkeys([*TASKS, *sorted(entry_points(group=_ENTRY_POINTS).names)]))


def make_task(name: str, /, **options: Any) -> Task:
    """A registered task, such as `make_task("linear-mdp", d=8)`.

    Args:
        name: One of those that `pessibench list` shows, with or without its version (`-v1`).
        **options: The keyword arguments of the task's builder, among them `gamma` for every
            built-in task, and these:

            score: "return" scores an episode's total reward, and "discounted" its value.
            value_range: Bounds on discounted values, if tighter than the rewards imply.
            observations: "vector" shows an exact task's states as vectors. Values stay exact.
            noise: How far a vector lies from its state's coordinates (0.25), in gaps between
                neighbouring states.
            distractors: The number of further columns that hold only noise (2).
            views: The number of vectors that each state has (32).

    Raises:
        InputError: The name or an option is unknown, or an option's value is out of range.
    """
    plain, options = plain_name(name), _EARLIER_VERSIONS.get(name, {}) | options
    builder, version = TASKS[plain]
    parameters, name = inspect.signature(builder).parameters, f"{plain}-v{version}"
    common, own = split_options(f"task {name}", options, parameters)
    if not isinstance(task := build(builder, f"task {name}", **own), Task):
        raise InputError(f"task {name} must be made by exact_task or simulated_task")
    changed = {k: v for k, v in own.items() if k not in parameters or v != parameters[k].default}
    return finished(task, name, changed, common)


def plain_name(name: str) -> str:
    """A task's name without its version. It is loaded first if an installed package offers it."""
    if name not in TASKS:
        for offered in entry_points(group=_ENTRY_POINTS):
            if offered.name in (name, name.rpartition("-v")[0]):
                offered.load()  # which registers it
    plain = {f"{task}-v{version}": task for task, (_, version) in TASKS.items()}.get(name, name)
    plain = name.rpartition("-v")[0] if name in _EARLIER_VERSIONS else plain
    if plain not in TASKS:
        raise InputError(unknown("task", name, task_names()))
    return plain


def _home(builder: Callable[..., Task]) -> str:
    return f"{builder.__module__}.{builder.__qualname__}"


def build(builder: Callable[..., _Built], subject: str, /, *given: Any, **options: Any) -> _Built:
    """Call a builder, with `options` checked against its annotations."""
    try:
        checked = validate_call(config={"arbitrary_types_allowed": True})(builder)
        return checked(*given, **options)
    except ValidationError as error:
        keys = list(inspect.signature(builder).parameters)[len(given) :]
        raise explain(
            error, subject, [*keys, *CommonOptions.model_fields, *Level._fields]
        ) from error
