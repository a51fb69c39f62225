"""Rolling policies out in a Gymnasium environment."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec, load_env_creator
from gymnasium.spaces import Box, Discrete

from .data.own_actions import numbered_space
from .errors import InputError
from .flattening import flat_observation
from .policy import Mixture, Policy, draw, greedy, members_of, scored_actions
from .seeding import seeded_globals
from .types import Array

_EPISODES_AT_ONCE = 8
# The last few are what an environment raises for a bad keyword argument.
_FAULTS_OF_A_RECIPE = (
    *(gymnasium.error.Error, ImportError, AttributeError, OSError),
    *(TypeError, ValueError, KeyError, AssertionError),
)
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
    """A recipe for a Gymnasium environment, which can be sent to a worker.

    Its `repr` is part of the key of every run that it scores.
    """

    env_id: str
    max_episode_steps: int | None = None
    #: The environment's keyword arguments.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: If given, this builds the environment, whatever Gymnasium has registered under its id.
    entry_point: str | None = None
    #: The wrappers that a dataset stores. Those that the environment lacks are put around it.
    wrappers: tuple[WrapperSpec, ...] = ()
    #: Whether the user lets those wrappers be imported.
    trusted: bool = False
    #: Whether episodes are played in turn in one environment, and not side by side in copies.
    one_at_a_time: bool = False
    #: A digest of what is registered under its id, and of how that behaves. `probed` sets it.
    fingerprint: str = ""
    #: Doubts about its scores.
    warnings: tuple[str, ...] = field(default=(), repr=False)

    def make_env(self) -> gymnasium.Env[Any, Any]:
        recipe = EnvSpec(self.env_id, self.entry_point) if self.entry_point else self.env_id
        try:
            return self._wrapped(gymnasium.make(recipe, self.max_episode_steps, **self.options))
        except _FAULTS_OF_A_RECIPE as error:
            missing = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
            cause = _EXTRAS.get(missing, error)
            raise InputError(f"can't make the environment {self.env_id!r}: {cause}") from error

    def reset(self, env: gymnasium.Env[Any, Any], seed: int) -> Array:
        """Start an episode, and give its first observation."""
        if self.one_at_a_time:  # it may ignore the seed, or sample from its spaces
            inner = env.unwrapped
            inner.np_random = np.random.default_rng(seed)
            for k, space in enumerate((inner.observation_space, inner.action_space), 1):
                space.seed(seed + k)
        return flat_observation(env.reset(seed=seed)[0])

    def evaluate(
        self, policy: Policy | Mixture, gamma: float, episodes: int, rng: np.random.Generator
    ) -> Evaluation:
        """Both numbers are NaN if the environment pays a reward that is not finite."""
        played = self.play(policy, episodes, rng)
        rewards = [np.array([step.rewards for step in episode]) for episode in played]
        if not all(math.isfinite(r[-1]) for r in rewards):
            return Evaluation(math.nan, math.nan)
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
        """Whole episodes. One ends early at a reward that is not finite.

        Unless `one_at_a_time`, they run side by side, so that the policy acts on batches.
        """
        members = members_of(policy)
        seeds = rng.integers(2**31, size=episodes).tolist()
        followed = rng.integers(len(members), size=episodes).tolist()
        at_once, played = 1 if self.one_at_a_time else episodes, []
        with seeded_globals(seeds[0]), ExitStack() as stack:
            envs = [stack.enter_context(self.make_env()) for _ in range(at_once)]
            for first in range(0, episodes, at_once):
                part = slice(first, first + at_once)
                played += self._side_by_side(envs, seeds[part], members, followed[part], rng)
        return played

    def _side_by_side(
        self,
        envs: Sequence[gymnasium.Env[Any, Any]],
        seeds: Sequence[int],
        members: Sequence[Policy],
        followed: Sequence[int],
        rng: np.random.Generator,
    ) -> list[list[Step]]:
        """An episode in each environment, by the member that it follows."""
        space = envs[0].action_space
        cast, own_actions = action_caster(space), numbered_space(space)[1]
        played: list[list[Step]] = [[] for _ in envs]
        running = {k: self.reset(env, seeds[k]) for k, env in enumerate(envs)}
        while running:
            for member in sorted({followed[k] for k in running}):
                group = [k for k in running if followed[k] == member]
                batch = np.array([running[k] for k in group])
                if not np.isfinite(batch).all():
                    raise InputError(f"{self.env_id} gave an observation that is not finite")
                actions = _actions(members[member], batch, own_actions, rng)
                for k, action in zip(group, actions, strict=True):
                    seen, paid, terminal, timeout, _ = envs[k].step(cast(action))
                    before, running[k], reward = running[k], flat_observation(seen), float(paid)
                    played[k].append(Step(before, action, reward, running[k], terminal))
                    if terminal or timeout or not math.isfinite(reward):
                        del running[k]
        return played

    def _wrapped(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        if not self.wrappers:
            return env
        present = [own.entry_point for own in (env.spec.additional_wrappers if env.spec else ())]
        for wrapper in self.wrappers:
            if wrapper.entry_point in present:
                present.remove(wrapper.entry_point)
            elif wrapper.kwargs is None:
                raise InputError(
                    f"its stored wrapper {wrapper.name} didn't record its arguments, and so can't "
                    "be rebuilt. Register an environment that applies it, and give that as env"
                )
            elif not self.trusted:
                raise InputError(
                    f"the dataset has stored wrappers, such as {wrapper.name}, and those are code. "
                    f"Set trust_env = true to run {wrapper.entry_point}"
                )
            else:
                wrap: Any = load_env_creator(wrapper.entry_point)
                env = wrap(env=env, **wrapper.kwargs)
        return env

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


def action_caster(space: gymnasium.Space[Any]) -> Callable[[Array], Any]:
    """A function that gives a policy's action the shape and type that `space` asks for."""
    if isinstance(space, Discrete):
        return lambda action: action
    shape, dtype = space.shape or (), np.dtype(space.dtype)
    if not isinstance(space, Box):
        return lambda action: action.astype(dtype).reshape(shape)
    if dtype == np.float32:
        return lambda action: action.reshape(shape)
    rounded = np.asarray if dtype.kind == "f" else np.rint
    return lambda action: rounded(action.reshape(shape)).clip(space.low, space.high).astype(dtype)


def _actions(
    policy: Policy, observations: Array, own_actions: Array | None, rng: np.random.Generator
) -> Array:
    """Where actions are not numbered from 0, `probs` has a column for each of `own_actions`."""
    if own_actions is not None:
        with suppress(NotImplementedError):
            probs = policy.probs(observations)
            return np.asarray(own_actions[draw(probs if policy.sampled else greedy(probs), rng)])
    return scored_actions(policy, observations, rng)
