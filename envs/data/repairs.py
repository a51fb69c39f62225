"""Two faults of stored logs that can be mended: rows that are padding, and unfilled next states."""

import numpy as np

from ..types import Array
from . import episodes

_FEWEST_PADDED_EPISODES, _FEWEST_UNFILLED_ROWS = 3, 10
_FEWEST_CONTRADICTIONS = 10


def padding(blank: Array, terminals: Array, ends: Array | None) -> Array:
    """Marks the rows that only fill a buffer, or bring episodes to one length.

    A real step can be all zeros too, so `blank` rows count only where their places give them away.
    `ends` marks each episode's last row, if the log says where that is.
    """
    firsts, stops = np.flatnonzero(np.diff(blank, prepend=False, append=False)).reshape(-1, 2).T
    padded = np.zeros(len(blank), dtype=bool)
    if not len(firsts) or blank.all():
        return padded
    lengths = stops - firsts
    is_long = lengths[-1] >= max(_FEWEST_UNFILLED_ROWS, 3 * lengths[:-1].max(initial=0))
    if stops[-1] == len(blank) and is_long and not terminals[firsts[-1] : -1].any():
        padded[firsts[-1] :] = True
    if ends is None:  # then episodes of one length show in where the runs after a terminal stop
        follows = stops[(firsts > 0) & terminals[firsts - 1] & ~padded[firsts]]
        length = int(np.gcd.reduce(follows, initial=len(blank)))
        if len(follows) < _FEWEST_PADDED_EPISODES or length < 3:
            length = _length_of_slots(blank, terminals)
        ends = (np.arange(len(blank)) + 1) % length == 0
    ids = episodes.number(ends)
    step = episodes.steps(ids)
    last_real = np.maximum.reduceat(np.where(blank, -1, step), np.flatnonzero(step == 0))[ids]
    trails = (step > last_real) & (last_real >= 0)
    has_ended = terminals[np.arange(len(blank)) - step + last_real]
    is_telling = len(set(ids[trails])) >= _FEWEST_PADDED_EPISODES and np.ptp(np.bincount(ids)) == 0
    # Steps in the midst of an episode are real, so they show how often a real one is blank.
    is_telling &= trails.sum() > 10 * (blank & ~trails & ~padded & (step > 0)).sum()
    return np.asarray(padded | (trails & (has_ended | is_telling) & (len(ends) > ends.sum() > 1)))


def _length_of_slots(blank: Array, terminals: Array) -> int:
    """The length of slots that each hold one terminal row, and then only blanks. Else all rows."""
    last = np.flatnonzero(terminals & ~blank)
    if len(last) < _FEWEST_PADDED_EPISODES or len(blank) % len(last):
        return len(blank)
    length = len(blank) // len(last)
    after = np.arange(length) > (last % length)[:, None]
    fits = (last // length == np.arange(len(last))).all() and blank[after.ravel()].all()
    return length if fits else len(blank)


def before_flagged(padded: Array, flags: Array) -> Array:
    """For each row that is kept: whether the padding just after it raises this flag."""
    return np.bincount((~padded).cumsum(), padded & flags)[1:] > 0


def about_padding(padded: Array) -> str:
    return (
        f"{padded.sum():,} rows hold only zeros, after the end of an episode or of the log. "
        "They are padding, and were left out"
    )


def unfilled_next_states(states: Array, next_states: Array, goes_on: Array) -> str | None:
    """What is wrong with the next states, if they should give way to the following rows.

    That is so where each column that a following row contradicts is a copy, or never changes.
    `goes_on` marks the rows whose episode is known to go on in the next row.
    """
    states, next_states = (np.reshape(own, (len(goes_on), -1)) for own in (states, next_states))
    differs = (next_states[:-1] != states[1:]) & goes_on[:-1, None]
    if differs.any(axis=1).sum() < _FEWEST_CONTRADICTIONS:
        return None
    here, onward = (own[:, differs.any(axis=0)][goes_on] for own in (states, next_states))
    is_copy, is_constant = (onward == here).all(axis=0), (onward == onward[0]).all(axis=0)
    if not (is_copy | is_constant).all():
        return None
    fault = "repeat their own rows' states" if is_copy.any() else "were never filled in"
    return f"the next states {fault}, so each episode's following row is used in their place"
