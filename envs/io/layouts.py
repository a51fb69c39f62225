"""The ways in which tools lay a log's arrays out, as arguments of `Dataset.from_arrays`.

Any doubts about the reading are under the further key `warnings`, and the keys of `Dict`
observations under `observation_keys`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium.spaces import Box

from ..data import columns, episodes
from ..errors import InputError, naming
from ..flattening import flat_rows, keys_of, require_keys
from .end_flags import INSTEAD_OF_TERMINALS, NOT_TERMINAL, with_end_flags
from .metadata import D4RL_KEY, arguments_from_metadata
from .readers import loaded, opened
from .vectorised import unstacked

#: Names for a flag that is raised at a timeout too.
DONE = ("dones", "done")
_STATES, _NEXT_STATES = ("states", "state"), ("next_states", "next_state")
#: Each field's names in D4RL, Minari, RLlib, Tianshou, Stable-Baselines3 and Spinning Up.
NAMES = {
    "observations": ("observations", "observation", "obs", "obs1", *_STATES),
    "actions": ("actions", "action", "act", "acts"),
    "rewards": ("rewards", "reward", "rew", "rews"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "terminateds", *DONE),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated", "truncateds"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "new_obs", "obs_next", "obs2"),
        *_NEXT_STATES,
    ),
    "episode_ids": ("episode_ids", "episode_id", "eps_id"),
    "initial_observations": ("initial_observations",),
    "propensities": ("propensities",),
}
_REQUIRED = ("observations", "actions", "rewards", "terminals")
_KEYS = "observation_keys"
_LIKE_NEXT = r"(next|new).?(obs|state|s$)|(obs|state|^s)\w*(next|prime|tp1|2$)"
_Getter = Callable[[str], Any]


def read_file(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        if "num_episodes" in file and "columns" in file:
            return read_episodes(_d3rlpy_episodes(file))
        if isinstance(file, h5py.File) and (names := _demo_names(file)):
            return read_episodes([loaded(file["data"], name) for name in names])
        return _read_columns(file, partial(loaded, file))


def read_mapping(log: Mapping[str, Any]) -> dict[str, Any]:
    if names := _demo_names(log):
        return read_episodes([log["data"][name] for name in names])
    return _read_columns(log, log.__getitem__)


def read_episodes(logs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A dict of arrays for each episode, which may hold one more observation than it has steps."""
    parts = []
    for number, log in enumerate(logs):
        with naming(f"episode {number}"):
            parts.append(_episode(read_mapping(log), number))
            if parts[-1].keys() != parts[0].keys():
                raise InputError(f"has the fields {list(parts[-1])}, unlike the first episode")
            require_keys(parts[-1][_KEYS], parts[0][_KEYS], "the first episode has")
    keys, *_ = [part.pop(_KEYS) for part in parts]
    warnings = list(dict.fromkeys(doubt for part in parts for doubt in part.pop("warnings")))
    try:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    except ValueError as error:
        raise InputError(f"its episodes' arrays differ in shape ({error})") from error
    return joined | {"warnings": warnings, _KEYS: keys}


def _episode(log: dict[str, Any], number: int) -> dict[str, Any]:
    steps = len(columns.numbers("actions", log["actions"]))
    for name in {"observations", "next_observations"} & log.keys():
        log[name] = columns.numbers(name, flat_rows(log[name]))
    if len(seen := log["observations"]) == steps + 1 and "next_observations" not in log:
        log |= {"observations": seen[:-1], "next_observations": seen[1:]}
    for name in {"terminals", "timeouts"} & log.keys():
        if np.ndim(log[name]) == 0:  # one flag for the whole episode
            log[name] = (np.arange(steps) == steps - 1) * log[name]
    for name in log.keys() - {"warnings", _KEYS, "initial_observations"}:
        if len(columns.numbers(name, log[name])) != steps:
            raise InputError(f"has {len(log[name])} {name}, but {steps} actions")
    return log | {"episode_ids": np.full(steps, number)}


def _demo_names(log: Mapping[str, Any]) -> list[str]:
    """The episodes of robomimic's layout, `data/demo_0` and so on, in numerical order."""
    demos = log.get("data")
    names = list(demos) if isinstance(demos, Mapping) else []
    names = [name for name in names if re.fullmatch(r"demo_\d+", str(name))]
    return sorted(names, key=lambda name: int(name.removeprefix("demo_")))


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
    has_states = found["observations"] not in _STATES and any(name in log for name in _STATES)
    if has_states and found["next_observations"] in _NEXT_STATES:
        found["next_observations"] = None  # they follow the simulator's own states
    _require(log, [field for field in _REQUIRED if not found[field]], INSTEAD_OF_TERMINALS)
    arrays = {field: get(name) for field, name in found.items() if name}
    keys = keys_of(arrays["observations"])
    require_keys(keys, keys_of(arrays.get("next_observations")), "the next ones have")
    if "discrete_action" in log and "version" not in log:
        raise InputError(
            "it has no version, so a d3rlpy before 1.0 wrote it, which expected each reward on the "
            "row after its action. Move the rewards up a row, and give the arrays to load_dataset"
        )
    if found["terminals"] in DONE and "timeouts" in arrays:
        done, cut_short = (columns.numbers(n, arrays[n]) for n in ("terminals", "timeouts"))
        if done.size == cut_short.size:
            arrays["terminals"] = np.where(cut_short.reshape(done.shape), 0, done)
    arrays, used, about_ends = with_end_flags(arrays, log, get)
    _require(log, [field for field in _REQUIRED if field not in arrays])
    arrays, doubts = unstacked(arrays)
    rows = len(columns.numbers("rewards", arrays["rewards"]))
    if D4RL_KEY in log:
        arrays |= arguments_from_metadata(np.asarray(get(D4RL_KEY)).item())
    if "episode_terminals" in log:
        arrays |= _from_d3rlpy_v1(log, get, arrays)
    unread = [name for name in log if name not in (*found.values(), *used, "episode_terminals")]
    unread = [name for name in unread if not (name in DONE and found["timeouts"])]
    doubts += about_ends + [_about_flag(name) for name in unread if _is_flag(log, name, rows)]
    if "next_observations" not in arrays:
        doubts += [
            f"{name!r} was not read. If it holds the next observations, call it next_observations."
            for name in unread
            if re.search(_LIKE_NEXT, str(name), re.IGNORECASE)
        ]
    return arrays | {"warnings": doubts, _KEYS: keys}


def _require(log: Mapping[str, Any], missing: list[str], stand_ins: Sequence[str] = ()) -> None:
    """Refuse a log that lacks fields, other than `terminals` where it has a stand-in for those."""
    if missing and not (missing == ["terminals"] and any(name in log for name in stand_ins)):
        raise InputError(f"has no {', '.join(missing)}. It holds: {', '.join(list(log)[:12])}")


def _about_flag(name: str) -> str:
    advice = (
        "If it is the opposite of terminals, as in OGBench, give 1 − it as terminals, and the ends "
        "of episodes as episode_ids."
        if name in NOT_TERMINAL
        else "If it marks where episodes end, call it terminals, or timeouts where they were only "
        "cut short."
    )
    return f"{name!r} holds a flag for each row, and was not read. {advice}"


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
