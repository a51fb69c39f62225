"""A stack's data, held on the device, from which each member draws batches of its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...envs.streams import stream
from ...envs.types import Array
from ..agent import Run


class Batch(NamedTuple):
    """Each field has shape (M, B) or (M, B, width)."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminals: Tensor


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
    def __init__(self, runs: Sequence[Run], batch_size: int) -> None:
        self._batch_size = batch_size
        self._device = torch.device(runs[0].device)
        # Members that share a dataset share its rows.
        datasets = list(dict.fromkeys(run.data for run in runs))
        firsts = dict(zip(datasets, np.cumsum([0, *map(len, datasets)]), strict=False))
        self._firsts = [firsts[run.data] for run in runs]
        self._shuffles = [_Shuffle(len(run.data), stream(run.seed, "batches")) for run in runs]
        self._columns = []
        for name in Batch._fields:
            parts = [getattr(data, name) for data in datasets]
            column = np.concatenate(
                parts, dtype=np.int64 if parts[0].dtype == np.int64 else np.float32
            )
            self._columns.append(torch.from_numpy(column).to(self._device))

    def draw_rows(self, steps: int) -> Tensor:
        """The rows of the next `steps` batches, shape (steps, M, B)."""
        rows = [
            first + shuffle.take(steps * self._batch_size).reshape(steps, -1)
            for shuffle, first in zip(self._shuffles, self._firsts, strict=True)
        ]
        return torch.from_numpy(np.stack(rows, axis=1)).to(self._device)

    def batch(self, rows: Tensor) -> Batch:
        flat = rows.view(-1)
        return Batch(
            *(c.index_select(0, flat).view(*rows.shape, *c.shape[1:]) for c in self._columns)
        )
