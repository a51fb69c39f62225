"""Reading logs from files: D4RL's layout in HDF5 or NPZ, and d3rlpy's v1 layout."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium.spaces import Box

from . import columns, episodes
from .dataset import Dataset
from .errors import InputError
from .types import Array

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations", "episode_ids", "initial_observations")
_D3RLPY = ("episode_terminals", "discrete_action")


def load_dataset(source: str | os.PathLike[str], **declared: Any) -> Dataset:
    """Read a `.hdf5`, `.h5` or `.npz` file.

    `declared` is what the file doesn't say, such as `action_space` or `reward_range`: any
    optional argument of `Dataset.from_arrays`.
    """
    path = Path(source).expanduser()
    try:
        arrays = _read(path)
        if "episode_terminals" in arrays:
            arrays = _from_d3rlpy(arrays)
        given = {name: value for name, value in declared.items() if value is not None}
        return Dataset.from_arrays(**(arrays | given))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError("is a folder, not a file" if path.is_dir() else "no such file")
    suffix = path.suffix.lower()
    if suffix not in (".hdf5", ".h5", ".npz"):
        raise InputError("only .hdf5, .h5 and .npz files can be read")
    try:
        if suffix == ".npz":
            with path.open("rb") as stream:
                return _known_arrays(np.lib.npyio.NpzFile(stream))
        with h5py.File(path, "r") as file:
            return _known_arrays(file)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"can't be read as {'NPZ' if suffix == '.npz' else 'HDF5'}. It may be truncated, "
            f"or another kind of file ({error})"
        ) from error


def _known_arrays(file: Mapping[str, Any]) -> dict[str, Array]:
    if missing := [name for name in _REQUIRED if name not in file]:
        raise InputError(f"has no {', '.join(missing)}. It holds: {', '.join(list(file)[:12])}")
    arrays = {}
    for name in (*_REQUIRED, *_OPTIONAL, *(_D3RLPY if "episode_terminals" in file else ())):
        if (stored := file.get(name)) is None:
            continue
        if isinstance(stored, h5py.Group):
            raise InputError(f"{name} is a group, where one array was expected")
        arrays[name] = np.asarray(stored)
        arrays[name].flags.writeable = False  # so that the Dataset needs no copy
    return arrays


def _from_d3rlpy(arrays: dict[str, Any]) -> dict[str, Any]:
    rows = len(columns.numbers("observations", arrays["observations"]))
    ends = columns.flags("episode_terminals", arrays.pop("episode_terminals"), rows)
    arrays["episode_ids"] = episodes.number(ends)
    discrete = arrays.pop("discrete_action", None)
    if discrete is not None and not discrete:
        actions = columns.numbers("actions", arrays["actions"], rows)
        table = actions.reshape(rows, -1).astype(np.float32)
        arrays["action_space"] = Box(table.min(axis=0), table.max(axis=0))
    return arrays
