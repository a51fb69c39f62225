"""D4RL's layout in HDF5, NPZ or a dict, and d3rlpy's v1 layout, as arguments of `from_arrays`."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium.spaces import Box

from ..data import columns, episodes
from ..errors import InputError
from ..flattening import MOST_DEPTH
from .metadata import D4RL_KEY, arguments_from_metadata

SUFFIXES = (".hdf5", ".h5", ".npz")
_REQUIRED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations", "episode_ids", "initial_observations")
_D3RLPY = ("episode_terminals", "discrete_action")
_MOST_BYTES = 32 * 2**30


@contextmanager
def opened(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays of an HDF5 or NPZ file, by name."""
    if not path.is_file():
        raise InputError("is a folder, not a file" if path.is_dir() else "no such file")
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError("only .hdf5, .h5 and .npz files can be read")
    try:
        if suffix == ".npz":
            with path.open("rb") as stream:
                yield np.lib.npyio.NpzFile(stream)
        else:
            with h5py.File(path, "r") as file:
                yield file
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"declares more than there is memory for ({error})") from error
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"can't be read as {'NPZ' if suffix == '.npz' else 'HDF5'}. It may be truncated, "
            f"or another kind of file ({error})"
        ) from error


def read_file(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        return _interpreted({name: loaded(file, name) for name in _known_names(file)})


def read_mapping(log: Mapping[str, Any]) -> dict[str, Any]:
    return _interpreted({name: log[name] for name in _known_names(log)})


def _known_names(log: Mapping[str, Any]) -> list[str]:
    if missing := [name for name in _REQUIRED if name not in log]:
        raise InputError(f"has no {', '.join(missing)}. It holds: {', '.join(list(log)[:12])}")
    names = (*_REQUIRED, *_OPTIONAL, D4RL_KEY, *(_D3RLPY if "episode_terminals" in log else ()))
    return [name for name in names if name in log]


def loaded(file: Any, name: str, depth: int = 0) -> Any:
    """An array, or a group's arrays by name. Its declared size is checked before it is read."""
    if isinstance(file, np.lib.npyio.NpzFile):
        members = file.zip.infolist() if file.zip else []
        size = sum(m.file_size for m in members if m.filename.removesuffix(".npy") == name)
    elif isinstance(file[name], h5py.Group):
        if depth == MOST_DEPTH:
            raise InputError(f"its groups are nested more than {MOST_DEPTH} deep, the limit")
        return {part: loaded(file[name], part, depth + 1) for part in file[name]}
    else:
        size = file[name].nbytes
    if size > _MOST_BYTES:
        raise InputError(
            f"{name} declares {size / 2**30:,.0f} GiB, but the limit is {_MOST_BYTES >> 30} GiB"
        )
    array = np.asarray(file[name])
    array.flags.writeable = False  # so that the Dataset needs no copy
    return array


def _interpreted(arrays: dict[str, Any]) -> dict[str, Any]:
    if D4RL_KEY in arrays:
        arrays |= arguments_from_metadata(np.asarray(arrays.pop(D4RL_KEY)).item())
    return _from_d3rlpy(arrays) if "episode_terminals" in arrays else arrays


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
