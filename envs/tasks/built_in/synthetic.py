"""Randomly drawn MDPs that never end: a tabular one, and a linear one."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from ...errors import InputError
from ...streams import stream
from ...types import Array, Count, Discount, Index
from ..exact import ExactTask
from ..mdp import FiniteMDP
from ..registry import register_task

States = Annotated[Count, Field(ge=2, le=2000)]
Actions = Annotated[Count, Field(ge=2, le=100)]
_LOGGED_STEPS = 40


@register_task("random-mdp")
def random_mdp(
    *,
    states: States = 50,
    actions: Actions = 5,
    successors: Count = 3,
    gamma: Discount = 0.95,
    instance: Index = 0,
) -> ExactTask:
    """A random MDP that never ends. Each action pays 0 or 1, with a random probability.

    Args:
        states: The number of states.
        actions: The number of actions.
        successors: The number of states that each action can lead to.
        gamma: The discount.
        instance: The seed from which the MDP is drawn.
    """
    rng = stream(instance, "random-mdp")
    transitions = sparse_distributions(states * actions, states, successors, rng)
    mdp = endless_mdp(transitions, rng.random((states, actions)))
    return ExactTask(
        "random-mdp", mdp, gamma=gamma, max_episode_steps=_LOGGED_STEPS, default_size=2000
    )


@register_task("linear-mdp")
def linear_mdp(
    *,
    d: Annotated[Count, Field(ge=2, le=1024)] = 32,
    states: States = 100,
    actions: Actions = 8,
    successors: Count = 3,
    gamma: Discount = 0.95,
    instance: Index = 0,
) -> ExactTask:
    """φ(s, a) mixes d hidden factors, each with its own successors and chance of reward.

    Transitions and rewards are linear in φ, so the Q-function of every policy is too. The other
    arguments are those of `random_mdp`.
    """
    rng = stream(instance, "linear-mdp")
    features = rng.dirichlet(np.full(d, 3 / d), size=(states, actions))
    transitions = features.reshape(-1, d) @ sparse_distributions(d, states, successors, rng)
    mdp = endless_mdp(transitions, features @ rng.random(d))
    return ExactTask(
        "linear-mdp",
        mdp,
        gamma=gamma,
        max_episode_steps=_LOGGED_STEPS,
        default_size=1000,
        features=features,
    )


def sparse_distributions(count: int, states: int, support: int, rng: np.random.Generator) -> Array:
    if support > states:
        raise InputError(f"successors ({support}) can't be more than states ({states})")
    table = np.zeros((count, states))
    table[:, :support] = rng.dirichlet(np.ones(support), size=count)
    return rng.permuted(table, axis=1)


def endless_mdp(transitions: Array, success: Array) -> FiniteMDP:
    states = len(success)
    return FiniteMDP(
        transitions=sparse.csr_array(transitions),
        success=success,
        arrival=np.zeros(states),
        initial=np.eye(1, states)[0],
        terminal=np.zeros(states, dtype=bool),
    )
