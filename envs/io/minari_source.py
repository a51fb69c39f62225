"""Minari's datasets, read through the `minari` package."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import WrapperSpec
from minari import EpisodeData, MinariDataset
from minari.dataset.minari_storage import MinariStorage
from packaging.requirements import Requirement

from ..errors import InputError, naming
from ..flattening import flat_rows
from ..simulator import Simulator
from .metadata import MINARI_KEY, arguments_from_metadata
from .sources import Source

#: The entry points of wrappers that change no observation, action or reward, and are left out.
_ONLY_RECORDS = (
    r"(gymnasium|minari|stable_baselines3)\.[\w.]+:(RecordEpisodeStatistics|RecordVideo|"
    r"RenderCollection|HumanRendering|PassiveEnvChecker|OrderEnforcing|DataCollector|Monitor)"
)
_MALFORMED = (
    *(OSError, ValueError, KeyError, TypeError, AssertionError, ImportError),
    *(MemoryError, RecursionError),
)


class MinariSource(Source):
    def __init__(self, folder: Path) -> None:
        self.place = str(folder)
        with naming(self.place), _as_input_errors("its metadata"):
            self._metadata = MinariStorage.read_raw_metadata(folder / "data")
            if not {"observation_space", "action_space"} <= self._metadata.keys():
                raise InputError(
                    "its metadata lacks a space, which Minari would find by running the stored "
                    "entry point. Add observation_space and action_space to metadata.json"
                )
            self._dataset = MinariDataset(folder / "data")
            self.name = self._dataset.id
            ends = [self._metadata.get(f"ref_{end}_score") for end in ("min", "max")]
            if ends[0] is not None and ends[1] is not None and ends[0] < ends[1]:
                self.reference = float(ends[0]), float(ends[1])

    def arguments(self) -> dict[str, Any]:
        episodes, parts = self._dataset.iterate_episodes(), []
        for number in range(self._dataset.total_episodes):
            with _as_input_errors(f"episode {number}"):
                parts.append(_columns(next(episodes), number))
        if not parts:
            raise InputError("has no episodes")
        with _as_input_errors("its episodes"):
            log = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if (stated := self._metadata.get("total_steps")) not in (None, len(log["rewards"])):
            raise InputError(
                f"its metadata counts {stated:,} steps, but Minari read {len(log['rewards']):,}. "
                "Its Arrow reader cuts long episodes short, which its HDF5 reader doesn't"
            )
        for column in log.values():
            column.flags.writeable = False  # so that the Dataset needs no copy
        declared = self._metadata.get(MINARI_KEY)
        return {
            **log,
            "observation_space": self._dataset.observation_space,
            "action_space": self._dataset.action_space,
            **({} if declared is None else arguments_from_metadata(declared)),
        }

    def simulator(self, *, trusted: bool = False) -> Simulator:
        if (stored := self._stored_env()) is None:
            return super().simulator()
        if trusted:
            return replace(stored, trusted=True)
        if stored.env_id not in gymnasium.registry:
            needs = ", ".join(self._requirements or ["its package"])
            raise InputError(
                f"{self.name}: its environment {stored.env_id} isn't registered, and a stored "
                f"entry point is code. Install {needs}, then set env (as in "
                f'"package:{stored.env_id}"), or set trust_env = true to run {stored.entry_point}'
            )
        return replace(stored, entry_point=None)

    def as_stored(self, named: Simulator, *, trusted: bool = False) -> Simulator:
        if (stored := self._stored_env()) is None:
            return named
        if named.env_id.rpartition(":")[2] in (stored.env_id, stored.env_id.rpartition("-v")[0]):
            return replace(stored, env_id=named.env_id, entry_point=None, trusted=trusted)
        doubt = (
            f"it is scored in {named.env_id}, and so without what it stores for {stored.env_id}: "
            f"the kwargs {stored.options}, the step limit {stored.max_episode_steps} and the "
            f"wrappers {[wrapper.name for wrapper in stored.wrappers]}"
        )
        return replace(named, warnings=(doubt,))

    @property
    def _requirements(self) -> list[str]:
        return [str(line) for line in self._metadata.get("requirements") or ()]

    def _stored_env(self) -> Simulator | None:
        """The stored spec as it is, with an entry point that only trust may run."""
        if not (text := self._metadata.get("eval_env_spec") or self._metadata.get("env_spec")):
            return None
        with naming(self.place), _as_input_errors("its environment's spec"):
            spec = json.loads(text)
            options = dict(spec.get("kwargs") or {})
            if options.get("render_mode") == "human":  # it would open a window for each episode
                del options["render_mode"]
            wrappers = [WrapperSpec(**own) for own in spec.get("additional_wrappers") or ()]
            return Simulator(
                spec["id"],
                spec.get("max_episode_steps"),
                options,
                spec["entry_point"],
                tuple(own for own in wrappers if not re.fullmatch(_ONLY_RECORDS, own.entry_point)),
                warnings=tuple(filter(None, map(_unmet, self._requirements))),
            )


def _unmet(line: str) -> str | None:
    """A warning if this requirement is not what is installed."""
    try:
        required = Requirement(line)
        if required.marker and not required.marker.evaluate():
            return None
        installed = version(required.name)
        if required.specifier.contains(installed, prereleases=True):
            return None
        found = f"{installed} is installed"
    except PackageNotFoundError:
        found = "that is not installed"
    except ValueError:
        found = "that can't be checked"
    return f"it requires {line}, but {found}, so its environment may behave otherwise"


def _columns(episode: EpisodeData, number: int) -> dict[str, Any]:
    observations = np.asarray(flat_rows(episode.observations, tuples_hold_columns=True))
    steps = {
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminals": episode.terminations,
    }
    if not isinstance(episode.actions, np.ndarray):
        raise InputError("actions must be a Box or a Discrete, not made of parts")
    length = len(episode.actions)
    if len(observations) != length + 1 or any(len(column) != length for column in steps.values()):
        counts = ", ".join(f"{len(column)} {name}" for name, column in steps.items())
        raise InputError(
            f"episode {number} has {len(observations)} observations, {counts}. There must be one "
            "more observation than there are steps"
        )
    return steps | {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "episode_ids": np.full(length, number),
    }


@contextmanager
def _as_input_errors(part: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            f"Minari can't read {part}, which may be truncated or malformed ({error!r})"
        ) from error
