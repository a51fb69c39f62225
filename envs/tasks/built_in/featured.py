"""Families with far more pairs than features, so that an agent must generalise."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from ...streams import stream
from ...types import Array, Discount, Index
from ..exact import ExactTask
from ..registry import register_task
from .synthetic import endless_mdp, sparse_distributions

_ACTIONS = 4
_BLOCKS, _LOOKS = 12, 10
_SIDE, _CENTRES, _STRIDE = 11, 4, 1.5


@register_task("block-mdp")
def block_mdp(*, gamma: Discount = 0.95, instance: Index = 0) -> ExactTask:
    """A random MDP of 12 blocks, each with 10 states that behave alike. Features name the block."""
    rng, block = stream(instance, "block-mdp"), np.arange(_BLOCKS).repeat(_LOOKS)
    between = sparse_distributions(_BLOCKS * _ACTIONS, _BLOCKS, 3, rng).reshape(
        _BLOCKS, _ACTIONS, -1
    )
    within = rng.dirichlet(np.ones(_LOOKS), size=_BLOCKS).ravel()
    success = rng.random((_BLOCKS, _ACTIONS))[block]
    return _task(between[block][..., block] * within, success, np.eye(_BLOCKS)[block], gamma)


@register_task("smooth-walk")
def smooth_walk(*, gamma: Discount = 0.95, instance: Index = 0) -> ExactTask:
    """A noisy walk on an 11×11 grid, with a wind, over a smooth field of chances of reward.

    Its 16 radial features for each action fit the values only roughly.
    """
    rng, places = stream(instance, "smooth-walk"), np.argwhere(np.ones((_SIDE, _SIDE)))
    waves = np.cos(places @ rng.normal(0, 0.35, (2, 12)) + rng.uniform(0, 2 * np.pi, 12))
    field, wind = waves[:, :8].sum(axis=1), 0.4 * (waves[:, 8:10] + waves[:, 10:])
    aims = (places + wind)[:, None] + _STRIDE * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    distances = cdist(aims.reshape(-1, 2), places, "sqeuclidean")
    transitions = softmax(
        np.where(distances < distances.min(axis=1)[:, None] + 6, -distances, -np.inf), axis=1
    )
    success = (transitions @ expit(2 * field / field.std() - 1)).reshape(-1, _ACTIONS)
    spacing = (_SIDE - 1) / (_CENTRES - 1)
    centres = np.argwhere(np.ones((_CENTRES, _CENTRES))) * spacing
    nearness = softmax(-1.5 * cdist(places, centres, "sqeuclidean") / spacing**2, axis=1)
    # The last bit of an exponential differs between CPUs, and would change the data's hash.
    return _task(transitions, success, nearness.astype(np.float32), gamma)


def _task(transitions: Array, success: Array, of_states: Array, gamma: float) -> ExactTask:
    """Each action has a block of features of its own."""
    states = len(success)
    features = np.einsum("ab,sk->sabk", np.eye(_ACTIONS), of_states).reshape(states, _ACTIONS, -1)
    mdp = endless_mdp(transitions.reshape(-1, states), success)
    return ExactTask(
        "exact", mdp, gamma=gamma, max_episode_steps=40, default_size=500, features=features
    )
