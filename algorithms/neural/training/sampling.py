"""The random part of batches: which rows each member takes, and its standard normal noise.

Rows come in shuffled passes, which weigh each row equally sooner than independent draws do.
A member's draws depend on its own seed and dataset, and never on the rest of its stack.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....envs.streams import stream
from ....envs.types import Array

# SplitMix64's constants (Steele, Lea and Flood 2014), as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)


class Draws(NamedTuple):
    """The random part of T batches."""

    rows: Tensor  # (T, M, B), each within its member's dataset
    noise: Tensor  # (T, M, B, width)


class Sampler(ABC):
    """The random streams of M members, each with a seed and a dataset of some size."""

    def __init__(
        self,
        seeds: Sequence[int],
        sizes: Sequence[int],
        batch_size: int,
        noise_width: int,
        device: torch.device,
    ) -> None:
        self._batch_size, self._noise_width, self._device = batch_size, noise_width, device
        self._start(seeds, sizes)

    @abstractmethod
    def _start(self, seeds: Sequence[int], sizes: Sequence[int]) -> None: ...

    @abstractmethod
    def draw(self, steps: int) -> Draws:
        """The rows and the noise of the next `steps` batches."""

    @abstractmethod
    def skip(self, steps: int) -> None:
        """Bring the streams to where `draw` would leave them."""


class SequentialSampler(Sampler):
    """A generator for each member, called in turn. On a CPU that is the cheaper way."""

    def _start(self, seeds: Sequence[int], sizes: Sequence[int]) -> None:
        pairs = zip(seeds, sizes, strict=True)
        self._shuffles = [_Shuffle(size, stream(seed, "batches")) for seed, size in pairs]
        self._noise_seeds = [stream(seed, "noise") for seed in seeds]

    def draw(self, steps: int) -> Draws:
        noise = torch.empty((len(self._shuffles), steps, self._batch_size, self._noise_width))
        for member, seed in zip(noise, self._draw_seeds(), strict=True):
            member.normal_(generator=torch.Generator().manual_seed(seed))
        return Draws(torch.from_numpy(self._draw_rows(steps)), noise.transpose(0, 1))

    def skip(self, steps: int) -> None:
        self._draw_rows(steps), self._draw_seeds()

    def _draw_rows(self, steps: int) -> Array:
        count = steps * self._batch_size
        return np.stack([each.take(count).reshape(steps, -1) for each in self._shuffles], axis=1)

    def _draw_seeds(self) -> list[int]:
        return [int(rng.integers(2**63)) for rng in self._noise_seeds]


class _Shuffle:
    """An endless sequence of random permutations of a dataset's rows."""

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


class CounterSampler(Sampler):
    """A counter-based generator, whose draws are a hash of a member's key and of the step.

    A whole stack is drawn by the same few operators, so a GPU never waits for the host.
    """

    def _start(self, seeds: Sequence[int], sizes: Sequence[int]) -> None:
        def column(values: object) -> Tensor:
            return torch.tensor(np.asarray(values), device=self._device)[..., None]

        keys = column([stream(seed, "batches").integers(2**63, size=3) for seed in seeds])
        self._noise_keys, *self._shift_keys = keys.unbind(dim=1)
        tables = {size: stream(size, "permutation").permutation(size) for size in sizes}
        starts = dict(zip(tables, np.cumsum([0, *tables]), strict=False))
        self._tables = torch.from_numpy(np.concatenate([*tables.values()])).to(self._device)
        self._sizes, self._table_starts = column(sizes), column([starts[n] for n in sizes])
        self._smallest, self._step = min(sizes), 0

    def draw(self, steps: int) -> Draws:
        draws = Draws(self._rows(steps), self._noise(steps))
        self.skip(steps)
        return draws

    def skip(self, steps: int) -> None:
        self._step += steps

    def _rows(self, steps: int) -> Tensor:
        """A pass is P(P(i + a) + b) mod n, for a fixed permutation P and its own shifts a, b."""
        sizes, count = self._sizes, steps * self._batch_size
        counters = self._counters(steps, self._batch_size).view(-1)
        first_pass = counters[:1] // sizes
        passes = first_pass + torch.arange(count // self._smallest + 2, device=self._device)
        rows, pass_of_row = counters, counters // sizes - first_pass
        for keys in self._shift_keys:
            shifts = (splitmix64(keys, passes) % sizes).gather(1, pass_of_row)
            rows = self._tables[(rows + shifts) % sizes + self._table_starts]
        return rows.view(len(sizes), steps, -1).transpose(0, 1)

    def _noise(self, steps: int) -> Tensor:
        """Each hash gives two uniform numbers of 24 bits, which float32 holds exactly."""
        count = self._batch_size * self._noise_width
        hashes = splitmix64(self._noise_keys, self._counters(steps, math.ceil(count / 2)))
        uniform = ((hashes.view(torch.int32)[..., :count] >> 7) | 1) * 2.0**-24  # within (−1, 1)
        noise = uniform.erfinv_().mul_(math.sqrt(2))
        return noise.view(*hashes.shape[:2], self._batch_size, self._noise_width)

    def _counters(self, steps: int, each: int) -> Tensor:
        """The numbers of the next steps' draws, shape (T, 1, `each`)."""
        ends = self._step * each, (self._step + steps) * each
        return torch.arange(*ends, device=self._device).view(steps, 1, each)


def splitmix64(seeds: Tensor, counters: Tensor) -> Tensor:
    """Output number `counters`, from 0, of the SplitMix64 generator with `seeds`. All are int64."""
    bits = seeds + (counters + 1) * _INCREMENT
    for shift, factor in _ROUNDS:
        bits ^= (bits >> shift) & (2 ** (64 - shift) - 1)  # torch's shift copies the sign
        bits *= factor
    return bits


def sampler_for(device: torch.device) -> type[Sampler]:
    """The faster sampler on this device."""
    return SequentialSampler if device.type == "cpu" else CounterSampler
