"""Where a log's episodes end. That is a separate question from where bootstrapping stops."""

import numpy as np

from ..types import Array

# Logs drop a row or a few at a timeout, so an episode this near the step limit counts as whole.
_NEARLY_WHOLE = 0.9


def find_ends(
    *,
    observations: Array,
    next_observations: Array | None,
    terminals: Array,
    timeouts: Array | None,
    episode_ids: Array | None,
    max_episode_steps: int | None,
    terminals_end_episodes: bool | None,
) -> Array:
    """A flag for each row that is the last of its episode."""
    ends = np.zeros(len(terminals), dtype=bool) if timeouts is None else timeouts.copy()
    if terminals_end_episodes is None:
        terminals_end_episodes = episode_ids is None and not _terminals_linger(terminals, ends)
    if terminals_end_episodes:
        ends |= terminals
    ends[-1] = True
    if episode_ids is not None:
        ends[:-1] |= episode_ids[1:] != episode_ids[:-1]
    elif next_observations is not None:
        jumps = next_observations[:-1] != observations[1:]
        ends[:-1] |= (jumps.any(axis=1) if jumps.ndim > 1 else jumps) & ~terminals[:-1]
    elif timeouts is None and max_episode_steps is not None:
        step = np.arange(len(ends)) - np.flatnonzero(starts(ends))[number(ends)]
        ends |= (step + 1) % max_episode_steps == 0
    return ends


def find_whole(
    *, ends: Array, terminals: Array, declared_ends: Array, max_episode_steps: int | None
) -> Array:
    """A flag for each episode that ran its course, so that its rewards sum to a return.

    The others are fragments, which the end of the log or a gap in it has cut.
    """
    ids = number(ends)
    lengths, whole = np.bincount(ids), np.bincount(ids, terminals) > 0
    longest = ~whole & (lengths == lengths.max())
    if max_episode_steps is None:
        whole |= declared_ends[ends]
    # Several episodes that stop at the same greatest length reveal the log's own step limit.
    limit = max_episode_steps if max_episode_steps and longest.sum() < 2 else lengths.max()
    return np.asarray(whole | (lengths >= _NEARLY_WHOLE * min(limit, max_episode_steps or limit)))


def starts(ends: Array) -> Array:
    """A flag for each row that is the first of its episode."""
    return np.concatenate([[True], ends[:-1]])


def number(ends: Array) -> Array:
    """Each row's episode, counted from 0."""
    return np.asarray(np.cumsum(starts(ends)) - 1)


def steps(episode_ids: Array) -> Array:
    """Each row's place in its episode, counted from 0."""
    rows = np.arange(len(episode_ids))
    firsts = np.where(np.diff(episode_ids, prepend=-1) != 0, rows, 0)
    return np.asarray(rows - np.maximum.accumulate(firsts))


def terminal_warnings(terminals: Array, ends: Array, *, ends_declared: bool) -> list[str]:
    found = []
    if inside := int((terminals & ~ends).sum()):
        found.append(
            f"{inside} terminal rows don't end their episode. Values are not bootstrapped "
            "through them, and the episode goes on."
        )
    repeated = int((terminals[1:] & terminals[:-1] & ends[:-1]).sum())
    if repeated and not ends_declared:
        found.append(
            f"{repeated} terminal rows directly follow another, and were read as one-step "
            "episodes. If episodes go on past a terminal, set terminals_end_episodes to false."
        )
    return found


def _terminals_linger(terminals: Array, timeouts: Array) -> bool:
    """Whether the flag, once raised, always stays up until a timeout, as at a maze's goal."""
    last_of_run = terminals & ~np.append(terminals[1:], False)
    return bool(not terminals.all() and timeouts[last_of_run].all())
