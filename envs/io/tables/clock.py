"""The same log with the step in its state, for episodes that end at a time limit."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from ...data.dataset import Dataset
from ...data.episodes import steps
from ...types import Array
from .encoding import MOST_STATES, TableEncoding


def with_clock(
    data: Dataset, encoding: TableEncoding, name: str, ticks: Array
) -> tuple[Dataset, TableEncoding] | None:
    """`ticks` is the column `name` at each step. None if there would be too many states."""
    step = steps(data.episode_ids)
    places = {
        "observations": step,
        "next_observations": np.minimum(step + ~data.terminals, len(ticks) - 1),
        "initial_observations": np.zeros(len(data.initial_observations), dtype=np.int64),
    }
    seen: dict[str, Any]
    features, space = encoding.features, data.observation_space
    if encoding.states is None:
        column = data.observations.shape[1] - (data.action_mask.actions if data.action_mask else 0)
        seen = {n: np.insert(getattr(data, n), column, ticks[k], axis=1) for n, k in places.items()}
        encoding = encoding.model_copy(update={"features": features | {name: None}})
        space = Box(-np.inf, np.inf, seen["observations"].shape[1:])
    else:
        pairs = {n: getattr(data, n) * len(ticks) + k for n, k in places.items()}
        if len(known := np.unique(np.concatenate([*pairs.values()]))) > MOST_STATES:
            return None
        seen = {n: np.searchsorted(known, own) for n, own in pairs.items()}
        labels, width = [f"{tick:.15g}" for tick in ticks], len(features)
        states = [
            [*encoding.states[s][:width], labels[k], *encoding.states[s][width:]]
            for s, k in zip(*np.divmod(known, len(ticks)), strict=True)
        ]
        changes = {"features": features | {name: labels}, "states": states}
        encoding, space = encoding.model_copy(update=changes), Discrete(len(known))
    return replace(
        data, **seen, observation_space=space, action_mask=encoding.action_mask
    ), encoding
