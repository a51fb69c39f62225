"""Where a log's episodes end. That is a separate question from where bootstrapping stops."""

import numpy as np

from ..types import Array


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


def starts(ends: Array) -> Array:
    return np.concatenate([[True], ends[:-1]])


def number(ends: Array) -> Array:
    """Each row's episode, counted from 0."""
    return np.asarray(np.cumsum(starts(ends)) - 1)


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
