"""Rolling policies out in a Gymnasium environment."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.spaces import Box

from .errors import InputError
from .flattening import flat_observation
from .policy import Mixture, Policy, members_of, scored_actions
from .types import Array

_EPISODES_AT_ONCE = 8
_EXTRAS = {
    "mujoco": 'it needs MuJoCo: pip install "pessibench[mujoco]"',
    "gymnasium_robotics": 'it needs Gymnasium-Robotics: pip install "pessibench[maze]"',
}


@dataclass(frozen=True)
class Evaluation:
    """What a policy earns in a task: solved in an exact task, and sampled in a simulator."""

    #: What is scored: an episode's undiscounted return or, if the task is `discounted`, the value.
    episode_return: float
    #: The discounted value, from the start distribution.
    true_value: float


class Step(NamedTuple):
    observations: Array
    actions: Array
    rewards: float
    next_observations: Array
    terminals: bool


@dataclass(frozen=True)
class Simulator:
    """A recipe for a Gymnasium environment, which can be sent to a worker."""

    env_id: str
    max_episode_steps: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    #: If given, this builds the environment, whatever Gymnasium has registered under its id.
    recipe: EnvSpec | None = None

    def built_by(self, entry_point: str, wrappers: Sequence[Mapping[str, Any]]) -> Self:
        """A copy that is built by running this entry point and these wrappers."""
        around = tuple(WrapperSpec(**wrapper) for wrapper in wrappers)
        return replace(self, recipe=EnvSpec(self.env_id, entry_point, additional_wrappers=around))

    def make_env(self) -> gymnasium.Env[Any, Any]:
        try:
            return gymnasium.make(
                self.recipe or self.env_id, self.max_episode_steps, **self.options
            )
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            missing = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
            cause = _EXTRAS.get(missing, error)
            raise InputError(f"can't make the environment {self.env_id!r}: {cause}") from error

    def evaluate(
        self, policy: Policy | Mixture, gamma: float, episodes: int, rng: np.random.Generator
    ) -> Evaluation:
        played = self.play(policy, episodes, rng)
        rewards = [np.array([step.rewards for step in episode]) for episode in played]
        return Evaluation(
            episode_return=float(np.mean([r.sum() for r in rewards])),
            true_value=float(np.mean([r @ gamma ** np.arange(len(r)) for r in rewards])),
        )

    def collect(
        self, policy: Policy | Mixture, size: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """The columns of a log of `size` transitions, as `Dataset.from_arrays` takes them.

        A mixture's policies give equal shares of the rows, and not of the episodes.
        """
        pieces, rows = [], 0
        for number, episode in enumerate(self._in_turns(members_of(policy), rng)):
            steps = episode[: size - rows]
            pieces.append([np.full(len(steps), number), *map(np.array, zip(*steps, strict=True))])
            if (rows := rows + len(steps)) == size:
                break
        joined = map(np.concatenate, zip(*pieces, strict=True))
        return dict(zip(("episode_ids", *Step._fields), joined, strict=True))

    def play(
        self, policy: Policy | Mixture, episodes: int, rng: np.random.Generator
    ) -> list[list[Step]]:
        """Whole episodes, run side by side so that the policy acts on batches.

        Each has an environment of its own, which is never reset, so no step crosses episodes.
        """
        members = members_of(policy)
        reset_seeds = rng.integers(2**31, size=episodes)
        followed = rng.integers(len(members), size=episodes)
        played: list[list[Step]] = [[] for _ in range(episodes)]
        with ExitStack() as stack:
            envs = [stack.enter_context(self.make_env()) for _ in range(episodes)]
            space = envs[0].action_space
            running = {
                k: flat_observation(env.reset(seed=int(reset_seeds[k]))[0])
                for k, env in enumerate(envs)
            }
            while running:
                for member in sorted({followed[k] for k in running}):
                    group = [k for k in running if followed[k] == member]
                    batch = np.array([running[k] for k in group])
                    actions = scored_actions(members[member], batch, rng)
                    for k, action in zip(group, actions, strict=True):
                        shaped = action.reshape(space.shape) if isinstance(space, Box) else action
                        seen, reward, terminal, timeout, _ = envs[k].step(shaped)
                        before, running[k] = running[k], flat_observation(seen)
                        played[k].append(Step(before, action, float(reward), running[k], terminal))
                        if terminal or timeout:
                            del running[k]
        return played

    def _in_turns(
        self, policies: Sequence[Policy], rng: np.random.Generator
    ) -> Iterator[list[Step]]:
        """Endless episodes, each from the policy that has given the fewest rows."""
        at_once, rows = max(_EPISODES_AT_ONCE // len(policies), 2), [0] * len(policies)
        waiting: list[list[list[Step]]] = [[] for _ in policies]
        while True:
            due = rows.index(min(rows))
            waiting[due] = waiting[due] or self.play(policies[due], at_once, rng)
            rows[due] += len(waiting[due][0])
            yield waiting[due].pop(0)
