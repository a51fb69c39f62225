"""Problems and data."""

from .catalog import make_task
from .dataset import Dataset
from .errors import InputError
from .loading import load_dataset
from .sweeps import subsample

__all__ = ["Dataset", "InputError", "load_dataset", "make_task", "subsample"]
