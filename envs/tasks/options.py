"""The options that every registered task takes, besides those of its own builder."""

import json
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ..errors import InputError, explain, naming
from ..types import Count, Finite, Index, NonNegative
from .exact import ExactTask
from .task import Score, Task
from .vector import VectorTask

_OF_VECTORS = ("noise", "distractors", "views")


class CommonOptions(BaseModel):
    """`make_task` describes each."""

    score: Score | None = None
    value_range: tuple[Finite, Finite] | None = None
    observations: Literal["numbered", "vector"] = "numbered"
    noise: NonNegative = 0.25
    distractors: Annotated[Index, Field(le=256)] = 2
    views: Annotated[Count, Field(le=256)] = 32


def split_options(
    subject: str, options: Mapping[str, Any], builders_own: Collection[str] = ()
) -> tuple[CommonOptions, dict[str, Any]]:
    """The common options, checked, and the rest, which go to the builder."""
    names = options.keys() & CommonOptions.model_fields.keys() - set(builders_own)
    try:
        common = CommonOptions(**{name: options[name] for name in names})
    except ValidationError as error:
        raise explain(error, subject, CommonOptions.model_fields) from error
    if common.observations != "vector" and (idle := [n for n in _OF_VECTORS if n in names]):
        raise InputError(f'{subject}: {idle[0]} needs observations = "vector"')
    return common, {name: value for name, value in options.items() if name not in names}


def finished(task: Task, name: str, changed: Mapping[str, Any], common: CommonOptions) -> Task:
    """The task with the common options applied, and named after all that `changed`.

    Vectors and a value range are left out of `stream_name`, so they change no row of the data.
    """
    changed = dict(changed)
    if common.score and task.discounted != (common.score == "discounted"):
        task.discounted, changed["score"] = not task.discounted, common.score
    task.name = task.stream_name = _with_options(name, changed)
    with naming(f"task {task.name}"):
        if common.value_range:
            task.declare_value_range(*common.value_range)
        if common.observations == "vector":
            if not isinstance(task, ExactTask):
                raise InputError('only an exact task takes observations = "vector"')
            task = VectorTask(task, **common.model_dump(include=set(_OF_VECTORS)))
    seen = common.model_dump(exclude={"score"}, exclude_defaults=True)
    task.name = _with_options(name, changed | seen)
    return task


def _with_options(name: str, options: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{k}={json.dumps(v, default=str)}" for k, v in sorted(options.items()))
    return f"{name}({listed})" if listed else name
