"""Three families from the textbooks. Instance 0 of each has the published numbers, if any."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.stats import binom

from ...streams import stream
from ...types import Count, Discount, Index
from ..array_task import dense_mdp
from ..exact import ExactTask
from ..registry import register_task
from .synthetic import Actions, States, sparse_distributions


@register_task("garnet")
def garnet(
    *,
    states: States = 30,
    actions: Actions = 4,
    successors: Count = 5,
    gamma: Discount = 0.95,
    instance: Index = 0,
) -> ExactTask:
    """A random MDP (Archibald et al. 1995) that starts anywhere, with normal rewards."""
    rng = stream(instance, "garnet")
    transitions = sparse_distributions(states * actions, states, successors, rng)
    rewards, anywhere = rng.standard_normal((states, actions)), np.full(states, 1 / states)
    mdp = dense_mdp(transitions.reshape(states, actions, -1), rewards, anywhere)
    return ExactTask("garnet", mdp, gamma=gamma, max_episode_steps=40)


@register_task("river-swim")
def river_swim(*, states: States = 6, gamma: Discount = 0.95, instance: Index = 0) -> ExactTask:
    """Swimming right, against the current, leads to a large reward, and left to a small one.

    The numbers are Osband's. An `instance` above 0 draws the current and the small reward anew.
    """
    rng, each = stream(instance, "river-swim"), np.arange(states)
    drawn = rng.uniform((0.25, 0.02, 0.005), (0.5, 0.12, 0.05))
    forward, back, small = drawn if instance else (0.35, 0.05, 0.005)
    transitions, rewards = np.zeros((states, 2, states)), np.zeros((states, 2))
    transitions[each, 0, (each - 1).clip(min=0)] = 1
    for step, chance in ((-1, back), (0, 1 - forward - back), (1, forward)):
        transitions[each[1:-1], 1, each[1:-1] + step] = chance
    transitions[0, 1, :2] = transitions[-1, 1, -2:] = 0.4, 0.6
    rewards[0, 0], rewards[-1, 1] = small, 1
    mdp = dense_mdp(transitions, rewards)
    return ExactTask("river-swim", mdp, gamma=gamma, max_episode_steps=max(20, 4 * states - 4))


@register_task("inventory")
def inventory(
    *, capacity: Annotated[Count, Field(le=99)] = 3, gamma: Discount = 0.9, instance: Index = 0
) -> ExactTask:
    """Ordering stock against a binomial demand, as in section 3.2 of Puterman (1994).

    An order past the `capacity` is cut to it. An `instance` above 0 draws the demand, the price
    and the costs anew.
    """
    drawn = stream(instance, "inventory").uniform((0.25, 6, 2, 0.3), (0.6, 10, 8, 1))
    buying, price, delivery, holding = drawn if instance else (0.5, 8, 4, 1)
    stock, order, left = np.ix_(*[range(capacity + 1)] * 3)
    shelf = np.minimum(stock + order, capacity)
    demand, sold, ordered = binom(max(capacity - 1, 1), buying), shelf - left, shelf - stock
    transitions = np.where(left == 0, demand.sf(sold - 1), demand.pmf(sold))
    rewards = price * sold - holding * shelf - (delivery + 2 * ordered) * (ordered > 0)
    return ExactTask(
        "inventory", dense_mdp(transitions, rewards), gamma=gamma, max_episode_steps=30
    )
