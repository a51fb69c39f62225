"""The settings that every learner needs, with each one that was left out filled in for the data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Plan:
    hidden: tuple[int, ...]
    steps: int
    batch_size: int
    learning_rate: float
    anneal: bool
    target_rate: float
    reward_scale: float | Literal["returns"] | None
