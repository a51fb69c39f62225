"""Gymnasium's toy text environments, as exact tasks."""

from typing import Annotated, Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv, frozen_lake
from pydantic import Field

from ...types import Count, Discount, Index
from ..array_task import dense_mdp
from ..exact import ExactTask
from ..registry import register_task


@register_task("frozen-lake")
def slippery_lake(
    *, side: Annotated[Count, Field(ge=3, le=40)] = 4, gamma: Discount = 0.99, instance: Index = 0
) -> ExactTask:
    """A slippery walk past holes. Instance 0 is Gymnasium's own map, where it has one."""
    own = None if instance else frozen_lake.MAPS.get(f"{side}x{side}")
    lake = own or frozen_lake.generate_random_map(side, 0.8, instance)
    return _from_table(FrozenLakeEnv(desc=lake), gamma, 25 * side)


@register_task("cliff-walking")
def cliff_walking(*, gamma: Discount = 0.99) -> ExactTask:
    """A slippery walk along a cliff, where a step costs 1, and a fall 100."""
    return _from_table(CliffWalkingEnv(is_slippery=True), gamma, 100)


@register_task("taxi")
def taxi(*, gamma: Discount = 0.99) -> ExactTask:
    """Fetching and delivering a passenger, in the rain."""
    return _from_table(TaxiEnv(is_rainy=True), gamma, 200)


def _from_table(env: Any, gamma: float, steps: int) -> ExactTask:
    """Where two outcomes reach one state, it pays their mean."""
    states, actions = env.observation_space.n, env.action_space.n
    transitions, paid = np.zeros((2, states, actions, states))
    terminal = np.zeros(states, dtype=bool)
    for state, action in np.ndindex(states, actions):
        for chance, reached, reward, ends in env.P[state][action]:
            transitions[state, action, reached] += chance
            paid[state, action, reached] += chance * reward
            terminal[reached] |= ends
    rewards = (paid / np.where(transitions > 0, transitions, 1)).round(12)
    mdp = dense_mdp(transitions, rewards, env.initial_state_distrib, terminal)
    return ExactTask("exact", mdp, gamma=gamma, max_episode_steps=steps, discounted=True)
