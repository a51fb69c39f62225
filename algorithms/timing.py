"""The clock of a run's training time, which counts stored work as if it were done again."""

from time import perf_counter

_charges = [0.0]


def training_clock() -> float:
    """Seconds, of which only differences mean anything. It moves with time and with `charge`."""
    return perf_counter() + _charges[0]


def charge(seconds: float) -> None:
    """Add the time that a cache or a checkpoint has saved, or take off what was not training."""
    _charges[0] += seconds
