"""Other tools' flags for the ends of episodes, as `terminals`, `timeouts` and `episode_ids`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..data import columns, episodes
from ..flattening import flat_rows
from ..types import Array
from .assembly import BY_ROW

#: Names for a flag that is 0 on a terminal row, and 1 elsewhere.
NOT_TERMINAL = ("masks", "not_dones", "not_done")
STARTS = ("episode_starts", "episode_start")
#: With any of these, a log needs no `terminals`.
INSTEAD_OF_TERMINALS = (*NOT_TERMINAL, *STARTS)


class Converted(NamedTuple):
    arrays: dict[str, Any]
    #: The names of the flags that were read.
    used: list[str]
    warnings: list[str]


def with_end_flags(
    arrays: Mapping[str, Any], log: Mapping[str, Any], get: Callable[[str], Any]
) -> Converted:
    """`arrays`, with what the log's further flags say about its episodes."""
    found = Converted(dict(arrays), [], [])
    rewards = columns.numbers("rewards", arrays["rewards"])

    def flag(*names: str) -> tuple[str, Array | None]:
        """The first of these that has a 0 or a 1 for each reward."""
        for name in (name for name in names if name in log):
            with suppress(ValueError):  # pickled, ragged, too large or of another size
                if np.isin(values := np.reshape(get(name), rewards.shape), (0, 1)).all():
                    return name, values.astype(bool)
        return "", None

    mask_name, goes_on = flag(*NOT_TERMINAL)
    if _read_ogbench(found, rewards, goes_on, flag("valids")[1]):
        found.used.extend([mask_name, "valids"])
    elif goes_on is not None and "terminals" not in arrays:
        found.arrays["terminals"] = ~goes_on
        found.used.append(mask_name)
        if (ends := flag("dones_float")[1]) is not None:  # as in JAXRL
            _add_timeouts(found.arrays, ends)
            found.used.append("dones_float")
    elif goes_on is not None and np.array_equal(np.ravel(arrays["terminals"]), ~goes_on.ravel()):
        found.used.append(mask_name)
    name, starts = flag(*STARTS)
    if starts is not None:
        _read_starts(found, starts)
        found.used.append(name)
    return found


def _read_ogbench(
    found: Converted, rewards: Array, masks: Array | None, valids: Array | None
) -> bool:
    """Read OGBench's layout, if this is it. Its `terminals` only end trajectories.

    Its `masks` are 0 where the task is done, and only there is the reward 0. In its compact form a
    trajectory's last row is only a next observation, `valids` is 0 there, and `terminals` is
    raised on the last two rows.
    """
    arrays = found.arrays
    if masks is None and valids is None:
        return False
    if "timeouts" in arrays or np.size(arrays.get("terminals", ())) != len(rewards):
        return False
    ends = columns.flags("terminals", arrays["terminals"], len(rewards))
    masks, valids = (None if own is None else own.ravel() for own in (masks, valids))
    is_compact = valids is not None and np.array_equal(ends, ~(valids & np.roll(valids, -1)))
    is_regular = masks is not None and np.array_equal(masks, rewards.ravel() < 0)
    if not (is_compact or (is_regular and rewards.max() == 0)):
        return False
    arrays["terminals"] = np.zeros_like(ends) if masks is None else ~masks
    if valids is None or not is_compact:
        arrays["episode_ids"] = episodes.number(ends)
        return True
    arrays["episode_ids"] = episodes.number(~valids)
    for name in arrays.keys() & BY_ROW:
        if not np.isscalar(arrays[name]):
            arrays[name] = columns.numbers(name, flat_rows(arrays[name]), len(ends))
    rows = np.flatnonzero(valids[:-1])
    following = arrays["observations"][rows + 1]
    arrays |= {n: own[rows] for n, own in arrays.items() if n in BY_ROW and not np.isscalar(own)}
    arrays.setdefault("next_observations", following)
    return True


def _read_starts(found: Converted, starts: Array) -> None:
    """Time runs down the first axis, unless each line is an episode."""
    is_by_line = starts.ndim > 1 and starts[:, 0].all() and not starts[0].all()
    starts = starts.swapaxes(0, int(is_by_line))
    ends = np.concatenate([starts[1:], np.zeros_like(starts[:1])])
    if "terminals" not in found.arrays:
        time = np.indices(starts.shape)[0]
        steps = time + 1 - np.maximum.accumulate(time * starts)
        found.arrays["terminals"] = (ends & (steps < steps.max())).swapaxes(0, int(is_by_line))
        found.warnings.append(
            "it marks where episodes start, but not why they end. Those of the greatest length, "
            f"{steps.max():,} steps, were read as cut short, and any others as terminal. To settle "
            "it, add terminals."
        )
    _add_timeouts(found.arrays, ends.swapaxes(0, int(is_by_line)))


def _add_timeouts(arrays: dict[str, Any], ends: Array) -> None:
    """Mark the `ends` that are not terminal. Flags of another length are refused later."""
    terminals, timeouts = (
        columns.numbers(name, arrays.get(name, np.zeros_like(ends)))
        for name in ("terminals", "timeouts")
    )
    if terminals.size == timeouts.size == ends.size:
        is_cut = ends & (terminals.reshape(ends.shape) == 0)
        arrays["timeouts"] = np.where(is_cut, 1, timeouts.reshape(ends.shape))
