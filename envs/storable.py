"""Objects as data: dataclasses of arrays, in a safetensors file that runs no code when read."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from safetensors.numpy import save

from .errors import InputError
from .types import Array

FORMAT_VERSION, METADATA_KEY = 4, "pessibench"
#: Each array's name in the file, and its content, by the id of the object that holds it.
_Arrays = dict[int, tuple[str, Array]]
_CLASSES: dict[str, type["Storable"]] = {}


class Storable:
    """A dataclass whose fields are arrays, tensors, spaces, plain values or more such classes.

    Its stored name and its fields are part of the file format. A class that gives no name is
    stored under its own, and can be read wherever it has been defined.
    """

    def __init_subclass__(cls, *, stored_as: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        _CLASSES[stored_as or f"{cls.__module__}.{cls.__qualname__}"] = cls


def to_safetensors(value: object) -> bytes:
    """A file that holds `value`: its arrays by number, and its structure as JSON."""
    arrays: _Arrays = {}
    structure = _encoded(value, arrays)
    numbered = {name: np.array(array, order="C") for name, array in arrays.values()}
    about = {"format_version": FORMAT_VERSION, "policy": structure}
    # One key, since safetensors writes several in any order.
    return save(
        numbered, {METADATA_KEY: json.dumps(about | {"checksum": checksum(about, numbered)})}
    )


def checksum(about: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    """A digest of a file's arrays, and of all that it says about them but the checksum itself."""
    facts = {key: value for key, value in about.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def from_structure(structure: Any, arrays: Mapping[str, Array]) -> Any:
    """The value that `to_safetensors` described."""
    match structure:
        case list():
            return tuple(from_structure(item, arrays) for item in structure)
        case {"array": name, "column_major": column_major}:
            return np.asfortranarray(arrays[name]) if column_major else arrays[name]
        case {"tensor": name}:
            import torch

            return torch.tensor(arrays[name])
        case {"discrete": size}:
            return Discrete(size)
        case {"box": bounds}:
            return Box(*from_structure(bounds, arrays))
        case {"mapping": items}:
            return {key: from_structure(item, arrays) for key, item in items.items()}
        case {"class": name, "fields": fields}:
            if name not in _CLASSES:
                raise ValueError(f"it needs the class {name}. Import that first")
            return _CLASSES[name](**{k: from_structure(v, arrays) for k, v in fields.items()})
    return structure


def _encoded(value: Any, arrays: _Arrays) -> Any:
    """As JSON. An array is added to `arrays` once, however many objects share it."""
    is_tensor = type(value).__module__ == "torch"
    if isinstance(value, np.ndarray) or is_tensor:
        array = value.detach().cpu().numpy() if is_tensor else value
        name, _ = arrays.setdefault(id(value), (str(len(arrays)), array))
        if is_tensor:
            return {"tensor": name}
        # The order of an array in memory decides how its products are rounded.
        return {"array": name, "column_major": np.isfortran(array)}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return [_encoded(item, arrays) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"mapping": {key: _encoded(item, arrays) for key, item in value.items()}}
    if isinstance(value, Discrete):
        return {"discrete": int(value.n)}
    if isinstance(value, Box):
        return {"box": _encoded((value.low, value.high), arrays)}
    names = [name for name, cls in _CLASSES.items() if cls is type(value)]
    if not (names and "__dataclass_fields__" in vars(type(value))):
        kind = type(value).__qualname__
        raise InputError(f"this policy can't be saved, since its {kind} is code, and not data")
    fields = {f.name: _encoded(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
    return {"class": names[0], "fields": fields}
