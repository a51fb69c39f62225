"""Named random streams, so that data, training and evaluation never share draws."""

import hashlib

import numpy as np


def stream(seed: int, *names: str) -> np.random.Generator:
    """The generator for one purpose under one seed. Other names give independent generators."""
    digest = hashlib.sha256(repr((int(seed), *names)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
