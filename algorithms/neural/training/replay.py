"""A stack's data, held on the device, from which each member draws batches of its own."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....envs.streams import stream
from ....envs.types import Array
from ...agent import Run


class Batch(NamedTuple):
    """Each field has shape (M, B) or (M, B, width)."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminals: Tensor
    #: Standard normal draws, from each member's own stream.
    noise: Tensor


class _Shuffle:
    """Rows in shuffled passes, which weigh each row equally sooner than independent draws do."""

    def __init__(self, rows: int, rng: np.random.Generator) -> None:
        self._rows = rows
        self._rng = rng
        self._queue = np.empty(0, dtype=np.int64)

    def take(self, count: int) -> Array:
        if (passes := math.ceil((count - len(self._queue)) / self._rows)) > 0:
            fresh = self._rng.permuted(np.tile(np.arange(self._rows), (passes, 1)), axis=1)
            self._queue = np.append(self._queue, fresh)
        taken, self._queue = self._queue[:count], self._queue[count:]
        return taken


class Replay:
    def __init__(self, runs: Sequence[Run], batch_size: int, noise_width: int = 0) -> None:
        self._batch_size, self._noise_width = batch_size, noise_width
        self._device = torch.device(runs[0].device)
        # Members that share a dataset share its rows.
        datasets = list(dict.fromkeys(run.data for run in runs))
        firsts = dict(zip(datasets, np.cumsum([0, *map(len, datasets)]), strict=False))
        self._firsts = [firsts[run.data] for run in runs]
        self._shuffles = [_Shuffle(len(run.data), stream(run.seed, "batches")) for run in runs]
        self._noise_seeds = [stream(run.seed, "noise") for run in runs]
        self._columns = [
            _joined([getattr(data, name) for data in datasets], self._device)
            for name in Batch._fields[:-1]
        ]

    def draw_rows(self, steps: int) -> Tensor:
        """The rows of the next `steps` batches, shape (steps, M, B)."""
        rows = [
            first + shuffle.take(steps * self._batch_size).reshape(steps, -1)
            for shuffle, first in zip(self._shuffles, self._firsts, strict=True)
        ]
        return torch.from_numpy(np.stack(rows, axis=1)).to(self._device)

    def draw_noise(self, steps: int) -> Iterator[Tensor]:
        """The noise of the next `steps` batches, each (M, B, width). Unread, it costs nothing."""
        return self._noise(steps, [int(rng.integers(2**63)) for rng in self._noise_seeds])

    def batch(self, rows: Tensor, noise: Tensor) -> Batch:
        flat = rows.view(-1)
        taken = (c.index_select(0, flat).view(*rows.shape, *c.shape[1:]) for c in self._columns)
        return Batch._make([*(c if c.dtype == torch.int64 else c.float() for c in taken), noise])

    def _noise(self, steps: int, seeds: Sequence[int]) -> Iterator[Tensor]:
        shape = (len(seeds), steps, self._batch_size, self._noise_width)
        block = torch.empty(shape, device=self._device)
        for own, seed in zip(block, seeds, strict=True):
            own.normal_(generator=torch.Generator(self._device).manual_seed(seed))
        yield from block.unbind(dim=1)


class Starts:
    """Each member's start states."""

    def __init__(self, runs: Sequence[Run]) -> None:
        device, parts = torch.device(runs[0].device), [r.data.initial_observations for r in runs]
        self._observations = _joined(parts, device)
        self._counts = torch.tensor([[len(part)] for part in parts], device=device)
        self._firsts = self._counts.cumsum(dim=0) - self._counts

    def draw(self, noise: Tensor) -> Tensor:
        """A uniformly chosen one for each standard normal draw in `noise` (M, B)."""
        places = (torch.special.ndtr(noise) * self._counts).long().minimum(self._counts - 1)
        return self._observations[self._firsts + places]


def _joined(parts: Sequence[Array], device: torch.device) -> Tensor:
    """On the CPU a lone array is not copied, so all the workers of a node read the same memory."""
    array = parts[0] if len(parts) == 1 else np.concatenate(parts)
    # Torch has no read-only tensors, and says so. These are only ever indexed.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array).to(device)
