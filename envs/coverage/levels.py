"""A level: the value of every sweep, which together say how much data there is, and which.

`Level` is the one list of sweeps. Their checks, columns and axis labels all come from it.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

from pydantic import ConfigDict, Field, ValidationError, create_model

from ..errors import InputError, explain
from ..types import Finite, Probability

_Share = Annotated[Finite, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class _Axis:
    """Marks a sweep that figures draw, with the label of its axis."""

    label: str


class Level(NamedTuple):
    """One value of each sweep. A sweep at its default leaves the data alone."""

    #: The number of transitions. It is 0 where `trajectories` is given and, on a log, where
    #: `common_size` is yet to choose it.
    size: Annotated[int, _Axis("transitions")]
    #: The name of the policy that collects the data.
    behavior: Annotated[str, _Axis("behaviour, from uniform to narrow")]
    #: Whole episodes, or transitions drawn one by one from the behaviour's occupancy.
    sampling: Literal["episodes", "independent"] = "episodes"
    #: The share of rows that come from the expert or, in a log, from its better half.
    expert_share: Annotated[Probability, _Axis("share of expert data")] = 0.0
    #: The share of episodes that are removed, highest returns first.
    drop_best: Annotated[_Share, _Axis("share of the best episodes removed")] = 0.0
    #: The share of actions that are removed.
    drop_actions: Annotated[_Share, _Axis("share of actions removed")] = 0.0
    #: The share of the states on the optimal path that are removed, around a random one.
    hole_on_path: Annotated[Probability, _Axis("share of states removed, on the optimal path")] = (
        0.0
    )
    #: The same for the states off that path.
    hole_off_path: Annotated[
        Probability, _Axis("share of states removed, off the optimal path")
    ] = 0.0
    #: The number of episodes, in place of `size`.
    trajectories: Annotated[int, Field(strict=True, ge=1, le=100_000), _Axis("trajectories")] = 0

    @property
    def is_plain(self) -> bool:
        """Whether it sets a size and a behaviour, and nothing else."""
        return self == Level(self.size, self.behavior)

    @property
    def changes(self) -> dict[str, Any]:
        """Its size, its behaviour, and each other sweep that is not at its default."""
        unused = self._field_defaults | ({"size": 0} if self.trajectories else {})
        return {key: value for key, value in self._asdict().items() if value != unused.get(key)}


_ANNOTATIONS = get_type_hints(Level, include_extras=True)
#: The sweeps other than size and behaviour.
SWEEPS = tuple(Level._field_defaults)
NUMERIC_SWEEPS = [name for name, kind in get_type_hints(Level).items() if kind in (int, float)]
#: Each sweep that figures draw, and the label of its axis.
AXES = {
    name: note.label
    for name, annotation in _ANNOTATIONS.items()
    for note in getattr(annotation, "__metadata__", ())
    if isinstance(note, _Axis)
}
_FIELDS: dict[str, Any] = {
    name: (_ANNOTATIONS[name], default) for name, default in Level._field_defaults.items()
}
_Sweeps = create_model("Sweeps", __config__=ConfigDict(extra="forbid"), **_FIELDS)


def checked_level(subject: str, size: int, behavior: str, sweeps: dict[str, Any]) -> Level:
    """A level from a user's values, or an InputError that names `subject` and the bad value."""
    try:
        level = Level(size, behavior, **_Sweeps(**sweeps).model_dump())
    except ValidationError as error:
        raise explain(error, subject, Level._fields) from error
    for name in ("drop_best", "trajectories"):
        if level.sampling == "independent" and getattr(level, name):
            raise InputError(f"{subject}: {name} needs episodes, which independent sampling lacks")
    if level.trajectories and size:
        raise InputError(f"{subject}: give size or trajectories, and not both")
    if level.trajectories and level.expert_share:
        raise InputError(f"{subject}: expert_share is a share of rows, so it needs a size")
    return level
