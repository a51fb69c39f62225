"""Problems and data."""

from .catalog import make_task
from .dataset import Dataset
from .errors import InputError
from .loading import load_dataset

__all__ = ["Dataset", "InputError", "load_dataset", "make_task"]
