"""From a source's arrays to a Dataset, with the faults of stored logs mended on the way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from ..data import columns, repairs
from ..data.dataset import Dataset
from ..errors import InputError, unknown
from ..flattening import flat_rows, keys_of, require_keys
from ..types import Array

_ACTION_KINDS = ("discrete", "continuous")
_SPACES = ("observation_space", "action_space")
_VALUES = ("observations", "actions", "rewards", "next_observations")
BY_ROW = (*_VALUES, "terminals", "timeouts", "episode_ids", "propensities")


def dataset_from(stored: Mapping[str, Any], declared: Mapping[str, Any]) -> Dataset:
    """Both are arguments of `Dataset.from_arrays`, and may have an `action_kind`.

    `stored` may also hold `warnings`, and the `observation_keys` of what it has flattened.
    """
    given = {name: value for name, value in declared.items() if value is not None}
    arguments = {**stored, **given}
    doubts, one_hot = list(arguments.pop("warnings", ())), None
    keys = arguments.pop("observation_keys", None) or keys_of(stored["observations"])
    keys = keys or keys_of(stored.get("observation_space"))
    require_keys(keys, keys_of(given.get("observation_space")), "their space has")
    doubts += filter(None, (_about_spaces(name, stored, given) for name in _SPACES))
    if "observation_space" not in stored:  # what declares its spaces was written as a whole
        doubts += _mend(arguments)
    if (kind := arguments.pop("action_kind", None)) is not None:
        one_hot = _declare_actions(arguments, kind)
    data = Dataset.from_arrays(**arguments)
    data = data if one_hot is None else replace(data, own_actions=one_hot)
    keys = keys or data.observation_keys
    return replace(data, warnings=(*data.warnings, *doubts), observation_keys=keys)


def _about_spaces(name: str, stored: Mapping[str, Any], given: Mapping[str, Any]) -> str | None:
    """A warning if a declared space replaces a stored one of other actions, or other states."""
    own, declared = stored.get(name), given.get(name)
    if isinstance(own, Discrete) and isinstance(declared, Discrete):
        differs = own != declared
    elif name == "action_space" and isinstance(own, Box) and isinstance(declared, Box):
        differs = columns.checked_space(name, own) != columns.checked_space(name, declared)
        differs &= "observation_space" in stored  # or its bounds are only the logged extremes
    else:
        return None
    return f"it was recorded with the {name} {own}, and not {declared}" if differs else None


def _mend(log: dict[str, Any]) -> list[str]:
    """Take out padding and unfilled next states, and say so."""
    arrays = {n: log[n] for n in BY_ROW if log.get(n) is not None and np.isscalar(log[n]) is False}
    if any(isinstance(own, tuple) for own in arrays.values()):
        return []
    arrays = {name: columns.numbers(name, flat_rows(own)) for name, own in arrays.items()}
    rows = len(arrays["observations"])
    if any(len(own) != rows for own in arrays.values()):
        return []  # `from_arrays` says which
    flags: dict[str, Array] = {
        n: columns.flags(n, arrays[n], rows) for n in ("terminals", "timeouts") if n in arrays
    }
    terminals, ends = flags["terminals"], None
    if "episode_ids" in arrays:
        ends = np.append(np.diff(arrays["episode_ids"].ravel()) != 0, True)
    blank = ~np.any([arrays[n].reshape(rows, -1).any(axis=1) for n in _VALUES if n in arrays], 0)
    if (padded := repairs.padding(blank, terminals, ends)).any():
        log |= {name: own[~padded] for name, own in arrays.items()}
        for name, raised in (("terminals", terminals), ("timeouts", padded)):
            log[name] = flags.get(name, padded)[~padded] | repairs.before_flagged(padded, raised)
        return [repairs.about_padding(padded), *_mend(log)]
    marked = np.any([*flags.values(), *([] if ends is None else [ends])], axis=0)
    if "next_observations" in arrays and "initial_observations" not in log and marked.any():
        seen = arrays["observations"], arrays["next_observations"]
        if seen[0].shape == seen[1].shape and (
            fault := repairs.unfilled_next_states(*seen, ~marked)
        ):
            del log["next_observations"]
            return [fault]
    return []


def _declare_actions(log: dict[str, Any], kind: str) -> Array | None:
    """Set the action space. For one-hot actions, it gives the row that each number stands for."""
    if kind not in _ACTION_KINDS:
        raise InputError(unknown("action kind", kind, _ACTION_KINDS))
    actions = columns.numbers("actions", log["actions"])
    table = actions.reshape(len(actions), -1)
    low, high, width = table.min(axis=0), table.max(axis=0), table.shape[1]
    if kind == "continuous":
        log["action_space"] = Box(low.astype(np.float32), high.astype(np.float32))
        return None
    columns.refuse_first("actions", table, table % 1 != 0, "is not a whole number")
    if width > 1 and np.isin(table, (0, 1)).all() and (table.sum(axis=1) == 1).all():
        log |= {"actions": table.argmax(axis=1), "action_space": Discrete(width)}
        return np.eye(width, dtype=np.int64)
    starts = low.astype(np.int64)
    sizes = high.astype(np.int64) - starts + 1
    log["actions"] = actions.astype(np.int64)
    log["action_space"] = (
        Discrete(sizes[0], start=starts[0]) if width == 1 else MultiDiscrete(sizes, start=starts)
    )
    return None
