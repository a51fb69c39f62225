"""What single precision would spoil: columns with a large offset, and bounds on actions."""

import numpy as np
from gymnasium.spaces import Box

from ..types import Array

_MIN_OFFSET = 10.0
# A column's range over its size. Above these, single precision has a thousand steps across the
# range. Below them, the range is the rounding error of double precision.
_RELATIVE_RANGES = 1e-13, 1e-4
_UNBOUNDED = 1e30  # as where the largest float stands for no bound


def large_offsets(table: Array) -> Array:
    """The midpoint of each column that varies by a tiny fraction of its size, and else 0."""
    low, high = table.min(axis=0).astype(float), table.max(axis=0).astype(float)
    middle, (least, most) = (low + high) / 2, _RELATIVE_RANGES
    size, span = np.abs(middle), high - low
    return np.where((size > _MIN_OFFSET) & (least * size < span) & (span < most * size), middle, 0)


def observation_dtype(table: Array) -> type[np.floating]:
    """Single precision, unless that would round away what varies in some column."""
    is_exact = np.can_cast(table.dtype, np.float32)
    return np.float32 if is_exact or not large_offsets(table).any() else np.float64


def single_precision(space: Box, *, inward: bool = False) -> Box:
    """A flat float32 Box. With `inward`, it lies within `space`, and vast bounds are infinite."""
    exact = np.stack([space.low.ravel(), space.high.ravel()]).astype(float)
    with np.errstate(over="ignore"):
        ends = exact.astype(np.float32)
    if inward:
        outward = np.array([[-np.inf], [np.inf]], np.float32)
        is_outside = np.stack([ends[0] < exact[0], ends[1] > exact[1]])
        inner = np.where(is_outside, np.nextafter(ends, -outward), ends)
        ends = np.where(inner[0] <= inner[1], inner, ends)
        ends = np.where(exact * np.sign(outward) >= _UNBOUNDED, outward, ends)
    return Box(*ends)
