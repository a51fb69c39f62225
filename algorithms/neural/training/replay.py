"""A stack's data, held on the device, from which each member draws batches of its own."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....envs.data.dataset import Dataset
from ....envs.types import Array
from .sampling import sampler_for
from .stack import Stack
from .tree import tree_map

_COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals")


class Batch(NamedTuple):
    """B transitions for each of M members, in the units that networks work in."""

    #: Standardised vectors (M, B, width) or, on a finite task, the states' numbers (M, B).
    observations: Tensor
    #: In [−1, 1], shape (M, B, d), or the discrete actions' numbers (M, B).
    actions: Tensor
    #: Scaled as the agent's `reward_scale` says. Shape (M, B).
    rewards: Tensor
    #: Like `observations`.
    next_observations: Tensor
    #: γ, or 0 where the episode ends. Shape (M, B).
    discounts: Tensor
    #: 1 where the episode ends, and 0 elsewhere. Shape (M, B).
    terminals: Tensor
    #: The lowest and the highest value that the rewards allow, each (M, 1).
    value_range: tuple[Tensor, Tensor]
    #: Standard normal draws from each member's own stream. Shape (M, B, `Learner.noise_width`).
    noise: Tensor
    #: If asked for in `Learner.extras`: the action that was logged at s′, like `actions`.
    next_actions: Tensor | None = None
    #: With that: 0 where an episode or the log breaks off, and the action at s stands in. (M, B).
    has_next_action: Tensor | None = None
    #: If asked for: start states, drawn uniformly. Like `observations`.
    initial_observations: Tensor | None = None

    def td_target(self, next_values: Tensor) -> Tensor:
        """r + γ V(s′), with V clipped to the value range. From (…, M, B) to the same shape."""
        return self.rewards + self.discounts * next_values.clamp(*self.value_range)


def each_batch(batches: Batch) -> Iterator[Batch]:
    """The batches one by one, from what `Replay.batches` gives."""
    ranges = zip(*(end.unbind() for end in batches.value_range), strict=True)
    fields = [
        field.unbind() if isinstance(field, Tensor) else repeat(None) if field is None else ranges
        for field in batches
    ]
    return map(Batch._make, zip(*fields, strict=False))


class Replay:
    """Draws batches from `datasets`, one for each member, which by default are the runs' own."""

    def __init__(
        self,
        stack: Stack,
        batch_size: int,
        noise_width: int = 0,
        extras: Collection[str] = (),
        datasets: Sequence[Dataset] | None = None,
    ) -> None:
        datasets = datasets or [run.data for run in stack.runs]
        self._stack, self._noise_width = stack, noise_width
        # Repeated for each row, since arithmetic on a narrow last axis is several times slower.
        self._scaling = tree_map(lambda x: x.expand(-1, batch_size, -1).contiguous(), stack.scaling)
        # Members that share a dataset share its rows.
        distinct = list(dict.fromkeys(datasets))
        firsts = dict(zip(distinct, np.cumsum([0, *map(len, distinct)]), strict=False))
        self._firsts = self._joined([np.array([[firsts[data]] for data in datasets])])
        self._columns = {
            name: self._joined([getattr(d, name) for d in distinct]) for name in _COLUMNS
        }
        self._goes_on = self._starts = None
        if "next_actions" in extras:
            self._goes_on = self._joined([_goes_on(data) for data in distinct])
        if "initial_observations" in extras:
            self._starts = self._joined([data.initial_observations for data in datasets])
            self._start_counts = self._joined(
                [np.array([[len(d.initial_observations)]]) for d in datasets]
            )
        seeds, sizes = [run.seed for run in stack.runs], [*map(len, datasets)]
        width = noise_width + (self._starts is not None)
        sampler = sampler_for(stack.device)(seeds, sizes, batch_size, width, stack.device)
        self.draw, self.skip = sampler.draw, sampler.skip

    def batches(self, rows: Tensor, noise: Tensor) -> Batch:
        """The batches of some steps of a `draw`. Each tensor gains a first axis, for the steps."""
        scaling, settings, rows = self._scaling, self._stack.settings, rows + self._firsts
        taken = {name: _rows_of(column, rows) for name, column in self._columns.items()}
        terminals = taken["terminals"].float()
        ends = settings.lowest_value, settings.highest_value
        low, high = (end[:, None].expand(len(rows), -1, -1) for end in ends)
        batch = Batch(
            observations=scaling.states(taken["observations"]),
            actions=scaling.actions(taken["actions"]),
            rewards=taken["rewards"].float() / settings.reward_unit[:, None],
            next_observations=scaling.states(taken["next_observations"]),
            discounts=settings.discount[:, None] * (1 - terminals),
            terminals=terminals,
            value_range=(low, high),
            noise=noise[..., : self._noise_width],
        )
        if self._goes_on is not None:
            goes_on = _rows_of(self._goes_on, rows)
            actions = scaling.actions(_rows_of(self._columns["actions"], rows + goes_on))
            batch = batch._replace(next_actions=actions, has_next_action=goes_on.float())
        if self._starts is not None:
            counts = self._start_counts
            places = (torch.special.ndtr(noise[..., -1]) * counts).long().minimum(counts - 1)
            starts = _rows_of(self._starts, counts.cumsum(dim=0) - counts + places)
            batch = batch._replace(initial_observations=scaling.states(starts))
        return batch

    def _joined(self, parts: Sequence[Array]) -> Tensor:
        """On the CPU a lone array is not copied, so all the workers of a node read one copy."""
        array = parts[0] if len(parts) == 1 else np.concatenate(parts)
        # Torch has no read-only tensors, and says so. These are only ever indexed.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return torch.from_numpy(array).to(self._stack.device)


def _goes_on(data: Dataset) -> Array:
    """Marks the rows whose s′ is the next row's s, in the same episode."""
    unbroken = (np.diff(data.episode_ids) == 0) & ~data.timeouts[:-1]
    return np.append(unbroken, False)


def _rows_of(column: Tensor, rows: Tensor) -> Tensor:
    return column.index_select(0, rows.reshape(-1)).view(*rows.shape, *column.shape[1:])
