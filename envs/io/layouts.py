"""The ways in which tools lay a log's arrays out, as arguments of `Dataset.from_arrays`.

Any doubts about the reading are under the further key `warnings`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..data import columns, episodes
from ..errors import InputError, naming
from ..flattening import flat_rows
from .metadata import D4RL_KEY, arguments_from_metadata
from .readers import loaded, opened
from .vectorised import unstacked

#: Names for a flag that is raised at a timeout too.
DONE = ("dones", "done")
#: Each field's names in D4RL, Gymnasium, Minari, RLlib, Tianshou and Stable-Baselines3.
NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action", "act"),
    "rewards": ("rewards", "reward", "rew"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "terminateds", *DONE),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated", "truncateds"),
    "next_observations": ("next_observations", "next_obs", "new_obs", "obs_next"),
    "episode_ids": ("episode_ids", "episode_id", "eps_id"),
    "initial_observations": ("initial_observations",),
    "propensities": ("propensities",),
}
_REQUIRED = ("observations", "actions", "rewards", "terminals")
_Getter = Callable[[str], Any]


def read_file(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        if "num_episodes" in file and "columns" in file:
            return read_episodes(_d3rlpy_episodes(file))
        return _read_columns(file, partial(loaded, file))


def read_mapping(log: Mapping[str, Any]) -> dict[str, Any]:
    return _read_columns(log, log.__getitem__)


def read_episodes(logs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A dict of arrays for each episode, which may hold one more observation than it has steps."""
    parts = []
    for number, log in enumerate(logs):
        with naming(f"episode {number}"):
            parts.append(_episode(read_mapping(log), number))
            if parts[-1].keys() != parts[0].keys():
                raise InputError(f"has the fields {list(parts[-1])}, unlike the first episode")
    warnings = list(dict.fromkeys(doubt for part in parts for doubt in part.pop("warnings")))
    try:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    except ValueError as error:
        raise InputError(f"its episodes' arrays differ in shape ({error})") from error
    return joined | {"warnings": warnings}


def _episode(log: dict[str, Any], number: int) -> dict[str, Any]:
    steps = len(columns.numbers("actions", log["actions"]))
    for name in {"observations", "next_observations"} & log.keys():
        log[name] = columns.numbers(name, flat_rows(log[name]))
    if len(seen := log["observations"]) == steps + 1 and "next_observations" not in log:
        log |= {"observations": seen[:-1], "next_observations": seen[1:]}
    for name in {"terminals", "timeouts"} & log.keys():
        if np.ndim(log[name]) == 0:  # one flag for the whole episode
            log[name] = (np.arange(steps) == steps - 1) * log[name]
    for name in log.keys() - {"warnings", "initial_observations"}:
        if len(columns.numbers(name, log[name])) != steps:
            raise InputError(f"has {len(log[name])} {name}, but {steps} actions")
    return log | {"episode_ids": np.full(steps, number)}


def _d3rlpy_episodes(file: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Version 2 of d3rlpy numbers each episode's arrays, as in `actions_0`."""
    count = int(loaded(file, "num_episodes"))
    if not count or count != (found := sum(name.startswith("actions_") for name in file)):
        raise InputError(f"is d3rlpy's, and declares {count} episodes, but holds {count and found}")
    if "observations_0" not in file:
        raise InputError("is d3rlpy's, with observations in several parts, which can't be read")
    names = ("observations", "actions", "rewards", "terminated")
    return [{name: loaded(file, f"{name}_{k}") for name in names} for k in range(count)]


def _read_columns(log: Mapping[str, Any], get: _Getter) -> dict[str, Any]:
    # Where a field goes by several names, the first is read, and any other flag is warned of.
    found = {field: next((n for n in names if n in log), None) for field, names in NAMES.items()}
    if missing := [field for field in _REQUIRED if not found[field]]:
        raise InputError(f"has no {', '.join(missing)}. It holds: {', '.join(list(log)[:12])}")
    arrays = {field: get(name) for field, name in found.items() if name}
    if "discrete_action" in log and "version" not in log:
        raise InputError(
            "it has no version, so a d3rlpy before 1.0 wrote it, which expected each reward on the "
            "row after its action. Move the rewards up a row, and give the arrays to load_dataset"
        )
    if found["terminals"] in DONE and "timeouts" in arrays:
        done, cut_short = (columns.numbers(n, arrays[n]) for n in ("terminals", "timeouts"))
        if done.size == cut_short.size:
            arrays["terminals"] = np.where(cut_short.reshape(done.shape), 0, done)
    arrays, doubts = unstacked(arrays)
    rows = len(columns.numbers("rewards", arrays["rewards"]))
    if D4RL_KEY in log:
        arrays |= arguments_from_metadata(np.asarray(get(D4RL_KEY)).item())
    if "episode_terminals" in log:
        arrays |= _from_d3rlpy_v1(log, get, arrays)
    unread = [name for name in log if name not in (*found.values(), "episode_terminals")]
    unread = [name for name in unread if not (name in DONE and found["timeouts"])]
    return arrays | {
        "warnings": doubts
        + [
            f"{name!r} holds a flag for each row, and was not read. If it marks where episodes "
            "end, call it terminals, or timeouts where they were only cut short."
            for name in unread
            if _is_flag(log, name, rows)
        ]
    }


def _is_flag(log: Mapping[str, Any], name: str, rows: int) -> bool:
    try:
        values = log[name]
        if np.shape(values) not in ((rows,), (rows, 1)):
            return False
    except (ValueError, TypeError):  # pickled or ragged, and so no flag
        return False
    values = np.asarray(values)
    return values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all() and values.any())


def _from_d3rlpy_v1(log: Mapping[str, Any], get: _Getter, arrays: dict[str, Any]) -> dict[str, Any]:
    rows = len(columns.numbers("observations", arrays["observations"]))
    ends = columns.flags("episode_terminals", get("episode_terminals"), rows)
    facts: dict[str, Any] = {"episode_ids": episodes.number(ends)}
    if "discrete_action" in log and not get("discrete_action"):
        actions = columns.numbers("actions", arrays["actions"], rows)
        table = actions.reshape(rows, -1).astype(np.float32)
        facts["action_space"] = Box(table.min(axis=0), table.max(axis=0))
    return facts
