"""The same log with the step in its state, and a test of whether the step bears on rewards."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete
from scipy.special import fdtrc

from ...data.dataset import Dataset
from ...data.episodes import steps
from ...types import Array
from .encoding import MOST_STATES, TableEncoding

_MAX_STEP_BINS, _SIGNIFICANCE = 24, 1e-3
#: A step is told apart from later ones if this fraction of the episodes reach it, or this many.
_MIN_FRACTION, _ENOUGH_EPISODES = 0.1, 500
_POOLED = " or more"


def with_clock(
    data: Dataset, encoding: TableEncoding, name: str, ticks: Array, last: int
) -> tuple[Dataset, TableEncoding] | None:
    """The dataset and its encoding with the step, or None if there would be too many states.

    `ticks` is the column `name` at each step. Tabular states pool the steps from `last` on.
    """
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
        pairs = {n: getattr(data, n) * len(ticks) + k.clip(max=last) for n, k in places.items()}
        if len(known := np.unique(np.concatenate([*pairs.values()]))) > MOST_STATES:
            return None
        seen = {n: np.searchsorted(known, own) for n, own in pairs.items()}
        labels, width = _labels(ticks)[: last + 1], len(features)
        labels[-1] += _POOLED * (len(labels) < len(ticks))
        states = [
            [*encoding.states[s][:width], labels[k], *encoding.states[s][width:]]
            for s, k in zip(*np.divmod(known, len(ticks)), strict=True)
        ]
        changes = {"features": features | {name: labels}, "states": states}
        encoding, space = encoding.model_copy(update=changes), Discrete(len(known))
    return replace(
        data, **seen, observation_space=space, action_mask=encoding.action_mask
    ), encoding


def last_common_step(data: Dataset) -> int:
    """The last step that enough episodes reach for its states to show every action."""
    reaching = np.bincount(steps(data.episode_ids))
    return int((reaching >= min(_MIN_FRACTION * reaching[0], _ENOUGH_EPISODES)).sum() - 1)


def unpooled(encoding: TableEncoding, ticks: Array) -> tuple[TableEncoding, list[int]]:
    """`with_clock`'s tabular encoding with a state for every step, and the state behind each."""
    *_, name = encoding.features
    place, labels = len(encoding.features) - 1, _labels(ticks)
    later = labels[len(encoding.features[name] or ()) - 1 :]
    sources, states = [], []
    for number, state in enumerate(encoding.states or ()):
        for label in later if state[place].endswith(_POOLED) else [state[place]]:
            sources.append(number)
            states.append([*state[:place], label, *state[place + 1 :]])
    changes = {"features": encoding.features | {name: labels}, "states": states}
    return encoding.model_copy(update=changes), sources


def _labels(ticks: Array) -> list[str]:
    return [f"{tick:.15g}" for tick in ticks]


def rewards_vary_with_step(data: Dataset, rows: Array) -> bool:
    """F-tests on these rows, of an effect that tabular states share and of one for each state."""
    rewards, step = pd.Series(data.rewards[rows]), steps(data.episode_ids)[rows]
    actions, states = (
        own[rows] if own.ndim == 1 else np.zeros(len(rows))
        for own in (data.actions, data.observations)
    )
    bins = step // (1 + int(np.quantile(step, 0.95)) // _MAX_STEP_BINS)
    bins = bins.clip(max=_MAX_STEP_BINS)
    pairs = rewards.groupby([states, actions])
    residuals = rewards - pairs.transform("mean")
    if residuals.abs().max() <= 1e-9 * rewards.abs().max():
        return False
    for within in ([actions], [states, actions]):
        groups = residuals.groupby([*within, bins])
        added = groups.ngroups - residuals.groupby(within).ngroups
        left = len(rows) - pairs.ngroups - added
        means = groups.transform("mean")
        explained, noise = np.square(means).sum(), np.square(residuals - means).sum()
        if added > 0 and left > 0:
            ratio = (explained / added) / (noise / left) if noise else np.inf
            if fdtrc(added, left, ratio) < _SIGNIFICANCE:
                return True
    return False
