"""Hopper, Walker2d and HalfCheetah on D4RL's bodies, with data from small actors of our own.

The data is not D4RL's. actors/README.md says how the actors were made, and credits their sources.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from ...io.d4rl import ENTRIES
from ...io.stored_actor import StoredActor
from ...policy import Mixture, Policy
from ...simulator import Simulator
from ...types import Array, Count, Discount
from ..behaviors import behavior_policies, uniform_behavior
from ..cached import CachedTask
from ..registry import register_task

ACTORS = Path(__file__).parent / "actors"
#: The widths of each body's observations and actions.
WIDTHS = {"hopper": (11, 3), "walker2d": (17, 6), "halfcheetah": (17, 6)}
# Uniform actions, which make the other tasks' data broad, would fell a body at once.
_NARROW_NOISE, _BROAD_NOISE = 0.05, 0.3
#: How many actors, from one run of online learning, collect `medium-replay`.
SNAPSHOTS = 12
# A buffer opens with uniform actions, here one row in 49, for the bodies that can fall. Only those
# rows show the early falls, which the learners have since learnt to miss by a hair.
_SHARES_OF_A_SNAPSHOT = 4


@dataclass
class Noisy(Policy):
    """An actor's mean action, plus Gaussian noise of this deviation."""

    actor: Policy
    noise: float
    sampled = True

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        actions = self.actor.act(observations)
        if rng is not None:
            actions = rng.normal(actions, self.noise).clip(-1, 1)
        return actions.astype(np.float32)


def spaces_of(body: str) -> tuple[Box, Box]:
    """Its observations and actions, known without MuJoCo."""
    observations, actions = WIDTHS[body]
    return Box(-np.inf, np.inf, (observations,), np.float64), Box(-1, 1, (actions,))


def simulator_of(body: str) -> Simulator:
    return Simulator(str(ENTRIES[f"{body}-medium-v2"].env_id))


def _locomotion_task(body: str, gamma: float, episodes: int) -> CachedTask:
    states, actions = spaces_of(body)
    files = [ACTORS / f"{body}-{level}.npz" for level in ("medium", "expert", "replay")]
    medium, expert = (StoredActor(file, states, actions) for file in files[:2])
    learners = [StoredActor(files[2], states, actions, f"{k}/") for k in range(SNAPSHOTS)]
    narrow = Noisy(medium, _NARROW_NOISE), Noisy(expert, _NARROW_NOISE)
    uniform = behavior_policies({"random": uniform_behavior(actions)}, states, actions)["random"]
    can_fall = body != "halfcheetah"
    replay = [uniform, *learners * _SHARES_OF_A_SNAPSHOT] if can_fall else learners
    behaviors: dict[str, Policy | Mixture] = {
        "random": uniform,
        "medium-replay": Mixture(replay),
        "medium-broad": Noisy(medium, _BROAD_NOISE),
        "expert-broad": Noisy(expert, _BROAD_NOISE),
        "medium-expert": Mixture(narrow),
        "medium": narrow[0],
        "expert": narrow[1],
    }
    return CachedTask(
        name=body,
        gamma=gamma,
        simulator=simulator_of(body),
        episodes=episodes,
        policies=behaviors,
        default_behavior="medium",
        best=Noisy(expert, 0.0),
        reward_range=None,
        can_terminate=can_fall,
        policy_digest=hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest(),
    )


@register_task("hopper")
def hopper(*, gamma: Discount = 0.99, episodes: Count = 10) -> CachedTask:
    """A one-legged body, paid for moving forward until it falls."""
    return _locomotion_task("hopper", gamma, episodes)


@register_task("walker2d")
def walker2d(*, gamma: Discount = 0.99, episodes: Count = 10) -> CachedTask:
    """A two-legged body, paid for moving forward until it falls."""
    return _locomotion_task("walker2d", gamma, episodes)


@register_task("halfcheetah")
def halfcheetah(*, gamma: Discount = 0.99, episodes: Count = 10) -> CachedTask:
    """A running body, paid for its speed, whose episodes never end early."""
    return _locomotion_task("halfcheetah", gamma, episodes)
