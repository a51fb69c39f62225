"""Minari's datasets, read through the `minari` package."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from minari import EpisodeData, MinariDataset
from minari.dataset.minari_storage import MinariStorage

from ..errors import InputError, naming
from ..flattening import flat_rows, flat_space
from ..simulator import Simulator
from .metadata import MINARI_KEY, arguments_from_metadata
from .sources import Source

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
            "observation_space": flat_space(self._dataset.observation_space),
            "action_space": self._dataset.action_space,
            **({} if declared is None else arguments_from_metadata(declared)),
        }

    def simulator(self, *, trusted: bool = False) -> Simulator:
        stored = self._metadata.get("eval_env_spec") or self._metadata.get("env_spec")
        if stored is None:
            return super().simulator()
        spec = json.loads(stored)
        simulator = Simulator(spec["id"], spec.get("max_episode_steps"), spec.get("kwargs") or {})
        if trusted:
            return simulator.built_by(spec["entry_point"], spec.get("additional_wrappers") or [])
        if spec["id"] not in gymnasium.registry or spec.get("additional_wrappers"):
            lack = "has stored wrappers" if spec["id"] in gymnasium.registry else "isn't registered"
            needs = ", ".join(self._metadata.get("requirements") or ["its package"])
            raise InputError(
                f"{self.name}: its environment {spec['id']} {lack}, and a stored entry point is "
                f'code. Install {needs}, then set env (as in "package:{spec["id"]}"), or set '
                f"trust_env = true to run {spec['entry_point']}"
            )
        return simulator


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
