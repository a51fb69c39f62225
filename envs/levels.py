"""A level of every sweep: how much data there is, and which."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .errors import InputError, explain
from .types import Finite, Probability

_Share = Annotated[Finite, Field(ge=0, lt=1)]


class Level(NamedTuple):
    """docs/data.md describes each sweep. A `size` of 0 is yet to be settled."""

    size: int
    behavior: str
    sampling: str = "episodes"
    expert_share: float = 0.0
    drop_best: float = 0.0
    drop_actions: float = 0.0
    hole_on_path: float = 0.0
    hole_off_path: float = 0.0

    @property
    def is_plain(self) -> bool:
        return self == Level(self.size, self.behavior)

    @property
    def changes(self) -> dict[str, Any]:
        """Its size, its behaviour, and the other sweeps that it uses."""
        unused = self._field_defaults
        return {key: value for key, value in self._asdict().items() if value != unused.get(key)}


#: Beside size and behaviour.
SWEEPS = Level._fields[2:]


class _Sweeps(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sampling: Literal["episodes", "independent"] = "episodes"
    expert_share: Probability = 0.0
    drop_best: _Share = 0.0
    drop_actions: _Share = 0.0
    hole_on_path: Probability = 0.0
    hole_off_path: Probability = 0.0


def checked_level(subject: str, size: int, behavior: str, sweeps: dict[str, Any]) -> Level:
    try:
        level = Level(size, behavior, **_Sweeps(**sweeps).model_dump())
    except ValidationError as error:
        raise explain(error, subject, Level._fields) from error
    if level.sampling == "independent" and level.drop_best:
        raise InputError(f"{subject}: drop_best needs episodes, which independent sampling lacks")
    return level
