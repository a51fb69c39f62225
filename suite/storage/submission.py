"""What a submission's manifest says of it."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ...envs.errors import explain
from ...envs.types import Count
from .results import MANIFEST, read_manifest

#: The parts of `core` that a method may enter. It runs every cell of its part.
Track = Literal["tables", "features", "all"]


class Submission(BaseModel):
    format_version: Literal[1] = 1
    #: The label of its one agent.
    agent: str
    description: str
    track: Track
    #: The tuning budget, on its authors' word: how many settings were tried, and on what data.
    settings_tried: Count
    tuned_on: str


def read_submission(folder: Path) -> Submission | None:
    if (stated := read_manifest(folder).get("submission")) is None:
        return None
    try:
        return Submission.model_validate(stated)
    except ValidationError as error:
        raise explain(error, f"{folder / MANIFEST}: submission", Submission.model_fields) from error
