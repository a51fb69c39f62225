"""Problems and data."""

from .coverage.sweeps import subsample
from .data.dataset import Dataset
from .errors import InputError
from .io.loading import load_dataset
from .tasks.array_task import exact_task
from .tasks.built_in import (  # noqa: F401 (importing registers)
    control,
    difficulties,
    gridworld,
    locomotion,
    maze,
    sepsis,
    synthetic,
)
from .tasks.generated import simulated_task
from .tasks.registry import make_task, register_task

__all__ = [
    "Dataset",
    "InputError",
    "exact_task",
    "load_dataset",
    "make_task",
    "register_task",
    "simulated_task",
    "subsample",
]
