"""The sweeps that take rows away: the best episodes, some actions, or a hole in the state space.

What to remove is settled on a `guide` dataset, by the seed, and can then be applied to any rows. A
higher level removes all that a lower one does.
"""

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree

from ..data.dataset import Dataset
from ..data.subsets import best_rows
from ..spaces import count, standardisation
from ..streams import stream
from ..types import Array
from .levels import Level

BEST_SHARE = 0.1  # of a log's rows, whose episodes stand in for the optimal policy's
_PATH_MASS = 0.9
_PATH_POINTS = 500


def kept_rows(
    data: Dataset, guide: Dataset, level: Level, seed: int, optimal_visits: Array | None = None
) -> Array:
    """A mask of the rows of `data` that the level's sweeps leave.

    `optimal_visits` (S,) is for tasks that know where the optimal policy goes.
    """
    removed = np.zeros(len(data), dtype=bool)
    if level.drop_best:
        removed |= _return_quantiles(data, guide, seed) >= 1 - level.drop_best
    if level.drop_actions:
        removed |= _dropped_actions(data, guide, level.drop_actions, seed)
    for on_path, share in ((True, level.hole_on_path), (False, level.hole_off_path)):
        if share and isinstance(data.observation_space, Discrete):
            removed |= _hole_states(guide, on_path, share, seed, optimal_visits)[data.observations]
        elif share:
            removed |= _in_ball(data.observations, guide, on_path, share, seed)
    return ~removed


def _return_quantiles(data: Dataset, guide: Dataset, seed: int) -> Array:
    """Each row's quantile among the guide's returns. Ties, and fragments, are placed at random."""
    returns = np.sort(guide.episode_returns[guide.whole_episodes])
    below = np.searchsorted(returns, data.episode_returns, side="left")
    tied = np.searchsorted(returns, data.episode_returns, side="right") - below
    draws = stream(seed, "ties").random(data.episodes)
    quantiles = np.where(data.whole_episodes, (below + tied * draws) / len(returns), draws)
    return np.asarray(quantiles[data.episode_ids])


def _dropped_actions(data: Dataset, guide: Dataset, share: float, seed: int) -> Array:
    rng = stream(seed, "dropped actions")
    if not isinstance(data.action_space, Discrete):
        direction = rng.standard_normal(data.actions.shape[1]) / standardisation(guide.actions)[1]
        return np.asarray(
            data.actions @ direction > np.quantile(guide.actions @ direction, 1 - share)
        )
    actions, numbered = count(data.action_space), isinstance(data.observation_space, Discrete)
    ranks = rng.random((count(data.observation_space) if numbered else 1, actions)).argsort(axis=1)
    dropped = ranks < int(share * actions + 1e-9)
    return np.asarray(dropped[data.observations if numbered else 0, data.actions])


def _hole_states(
    guide: Dataset, on_path: bool, share: float, seed: int, visits: Array | None
) -> Array:
    """A share of the logged states on or off the path: those fewest steps from a random one."""
    states, rng = count(guide.observation_space), stream(seed, "hole", str(on_path))
    if visits is None:
        visits = np.bincount(guide.observations[best_rows(guide, BEST_SHARE)], minlength=states)
    order, path = np.argsort(-visits, kind="stable"), np.zeros(states, dtype=bool)
    path[order] = np.cumsum(visits[order]) - visits[order] < _PATH_MASS * visits.sum()
    logged = np.unique(guide.observations)
    candidates = rng.permutation(logged[path[logged] == on_path])
    hole, live = np.zeros(states, dtype=bool), ~guide.terminals
    if len(candidates):
        ends = np.array([guide.observations[live], guide.next_observations[live]], dtype=np.int32)
        moves = sparse.csr_array((np.ones(live.sum()), (ends[0], ends[1])), shape=(states, states))
        steps = shortest_path(moves, directed=False, unweighted=True, indices=candidates[0])
        nearest = candidates[np.argsort(steps[candidates], kind="stable")]
        hole[nearest[: int(np.ceil(share * len(nearest) - 1e-9))]] = True
    return hole


def _in_ball(observations: Array, guide: Dataset, on_path: bool, share: float, seed: int) -> Array:
    """The path is the half of the guide's rows that lies nearest to its best episodes."""
    rng, (mean, std) = stream(seed, "hole", str(on_path)), standardisation(guide.observations)
    known = (guide.observations - mean) / std
    best = known[best_rows(guide, BEST_SHARE)]
    path = KDTree(best[:: 1 + len(best) // _PATH_POINTS])
    known_gaps = path.query(known)[0]
    edge = np.median(known_gaps)
    candidates = known[(known_gaps <= edge) == on_path]
    if len(candidates) == 0:
        return np.zeros(len(observations), dtype=bool)
    middle = rng.choice(candidates)
    radius = np.quantile(np.linalg.norm(candidates - middle, axis=1), share)
    points = (observations - mean) / std
    inside = np.linalg.norm(points - middle, axis=1) <= radius
    inside[inside] = (path.query(points[inside])[0] <= edge) == on_path
    return np.asarray(inside)
