"""Arrays with two leading axes, as buffers hold several environments or padded episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import columns, episodes, repairs
from ..errors import InputError
from ..flattening import flat_rows
from ..types import Array
from .assembly import BY_ROW


def unstacked(arrays: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The rows of each environment, one after another, and any doubt about which axis is time."""
    shape = columns.numbers("rewards", arrays["rewards"]).shape
    if len(shape) < 2 or shape[1] == 1 or np.shape(arrays["terminals"])[:2] != shape[:2]:
        return dict(arrays), []
    time_axis = _time_axis(arrays, shape[:2])
    steps, streams = shape[time_axis or 0], shape[1 - (time_axis or 0)]

    def rows(name: str, values: Any) -> Any:
        if isinstance(values, Mapping):
            return {key: rows(name, part) for key, part in values.items()}
        if (array := columns.numbers(name, values)).shape[:2] != shape[:2]:
            raise InputError(
                f"rewards has shape {shape}, as (steps, environments) would, but {name} has "
                f"{array.shape}"
            )
        by_stream = np.moveaxis(array, time_axis or 0, 1)[:, :steps]
        return by_stream.reshape(steps * streams, *array.shape[2:])

    def flattened() -> dict[str, Any]:
        return {name: rows(name, own) if name in BY_ROW else own for name, own in arrays.items()}

    flat, doubts = flattened(), []
    if time_axis != 1 and (unfilled := _unfilled(flat, streams)).any():
        steps, doubts = int((~unfilled).sum()), [repairs.about_padding(unfilled.repeat(streams))]
        flat = flattened()
    ends = np.arange(steps * streams) % steps == steps - 1
    if time_axis == 1 and _are_episodes(_flags(arrays, shape[:2])):
        flat["episode_ids"] = episodes.number(ends)
    else:
        if "episode_ids" in flat:  # each environment may count its own
            ends |= np.diff(flat.pop("episode_ids").ravel(), append=0) != 0
        flat["timeouts"] = ends | np.ravel(flat.get("timeouts", 0)).astype(bool)
    doubt = f"its arrays are read as {steps:,} steps of {streams:,} environments, in that order"
    return flat, [doubt] * (time_axis is None) + doubts


def _unfilled(flat: Mapping[str, Any], streams: int) -> Array:
    """Marks the steps at a buffer's end that no environment reached."""
    parts = [flat_rows(own) for name, own in flat.items() if name in BY_ROW]
    filled = np.any([np.reshape(own, (len(own), -1)).any(axis=1) for own in parts], axis=0)
    blank = ~filled.reshape(streams, -1).any(axis=0)
    return repairs.padding(blank, np.zeros_like(blank), None)


def _time_axis(arrays: Mapping[str, Any], shape: tuple[int, ...]) -> int | None:
    """The axis along which next states follow on, or at whose end episodes stop, if one shows."""
    seen, onward = arrays["observations"], arrays.get("next_observations")
    if np.shape(seen)[:2] == np.shape(onward)[:2] == shape:  # type: ignore[arg-type]
        seen, onward = (np.reshape(own, (*shape, -1)) for own in (seen, onward))  # type: ignore[arg-type]
        down, across = (
            same.all(axis=2).mean()
            for same in (onward[:-1] == seen[1:], onward[:, :-1] == seen[:, 1:])
        )
        if max(down, across) > 0.5 and down != across:
            return int(across > down)
    flags = _flags(arrays, shape)
    if flags.all():  # one-step episodes, in any order
        return 0
    return 1 if _are_episodes(flags) else None


def _flags(arrays: Mapping[str, Any], shape: tuple[int, ...]) -> Array:
    marks = [np.reshape(arrays[n], shape) for n in ("terminals", "timeouts") if n in arrays]
    return np.asarray(np.any(marks, axis=0))


def _are_episodes(flags: Array) -> bool:
    """Whether nearly every line ends once: with one flag, or with one that stays raised."""
    stays = (flags[:, 1:] >= flags[:, :-1]).all(axis=1)
    is_one = (flags.sum(axis=1) == 1) | (stays & flags[:, -1])
    return bool((is_one | ~flags.any(axis=1)).all() and is_one.mean() > 0.8 and not flags.all())
