"""Tasks whose model is known, so that a policy's value is solved and not sampled."""

from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from .dataset import Dataset
from .errors import InputError
from .mdp import FiniteEnv, FiniteMDP
from .policy import Mixture, Policy, TablePolicy, draw, members_of, scored_probs
from .streams import stream
from .task import EXPLORATION, Evaluation, Task
from .types import Array

_MEDIUM_SCORE = 50
_STITCH_BASE_SCORE = 25
_STITCH_PIECES = 3
_EPISODES_AT_ONCE = 256


class ExactTask(Task):
    """`logged` names the behaviours that come with the problem. The first is then the default."""

    def __init__(
        self,
        name: str,
        mdp: FiniteMDP,
        *,
        gamma: float,
        max_episode_steps: int,
        default_size: int,
        features: Array | None = None,
        logged: Mapping[str, Array] | None = None,
    ) -> None:
        self.name = name
        self.mdp = mdp
        self.gamma = gamma
        self.max_episode_steps = max_episode_steps
        self.default_size = default_size
        self.features = features
        self._tables = {label: table[None] for label, table in (logged or {}).items()}
        self.behaviors = (*EXPLORATION, *self._tables)
        self.default_behavior = next(iter(self._tables), "medium-broad")

    @cached_property
    def reference(self) -> tuple[float, float]:
        uniform = self._return(np.full(self.mdp.success.shape, 1 / self.mdp.actions))
        if self.mdp.terminal.any():
            best = self.mdp.best_total_reward(self.max_episode_steps)
        else:
            best = self._return(self._exploring(self._optimal_actions, 0.0))
        if best - uniform < 1e-9:
            raise InputError(
                f"{self.name}: the uniform policy is optimal, so nothing can be learnt"
            )
        return uniform, best

    def evaluate(self, policy: Policy | Mixture, seed: int = 0) -> Evaluation:
        states = np.arange(self.mdp.states)
        tables = [scored_probs(member, states, self.mdp.actions) for member in members_of(policy)]
        return Evaluation(
            episode_return=float(np.mean([self._return(table) for table in tables])),
            true_value=float(np.mean([self._value(table) for table in tables])),
        )

    def behavior_return(self, behavior: str) -> float:
        policy = Mixture([TablePolicy(table) for table in self._behavior_tables(behavior)])
        return self.evaluate(policy).episode_return

    def make_env(self) -> gymnasium.Env[Any, Any]:
        return gymnasium.wrappers.TimeLimit(FiniteEnv(self.mdp), self.max_episode_steps)

    def _value(self, probs: Array) -> float:
        return float(self.mdp.initial @ self.mdp.values(probs, self.gamma))

    def _return(self, probs: Array) -> float:
        if self.mdp.terminal.any():
            return self.mdp.total_reward(probs, self.max_episode_steps)
        return self._value(probs)

    @cached_property
    def _optimal_actions(self) -> Array:
        return self.mdp.optimal_actions(self.gamma)

    def _exploring(self, actions: Array, exploration: float) -> Array:
        chosen = np.eye(self.mdp.actions)[actions]
        return np.asarray((1 - exploration) * chosen + exploration / self.mdp.actions)

    def _behavior_tables(self, behavior: str) -> Array:
        """The policies of which each episode follows one, shape (policies, S, A)."""
        if behavior not in self._tables:
            if behavior == "stitch":
                choices = self._stitch_pieces()
            elif behavior.startswith("medium"):
                choices = [self._flawed_actions(_MEDIUM_SCORE)]
            else:
                choices = [self._optimal_actions]
            tables = [self._exploring(actions, EXPLORATION[behavior]) for actions in choices]
            self._tables[behavior] = np.stack(tables)
        return self._tables[behavior]

    def _flawed_actions(self, score: float) -> Array:
        """The optimal actions, with wrong ones put in state by state until `score` is nearest."""
        rng = stream(0, "flaws", self.name)
        states, actions = self.mdp.success.shape
        wrong = (self._optimal_actions + rng.integers(1, actions, size=states)) % actions
        rank = rng.permutation(states)

        def with_flaws(count: int) -> Array:
            return np.where(rank < count, wrong, self._optimal_actions)

        def shortfall(count: int) -> float:
            uniform, best = self.reference
            reached = self._return(self._exploring(with_flaws(count), EXPLORATION["medium"]))
            return uniform + (best - uniform) * score / 100 - reached

        enough = bisect_left(range(states), 0.0, lo=1, key=shortfall)
        return with_flaws(min(enough - 1, enough, key=lambda count: abs(shortfall(count))))

    def _stitch_pieces(self) -> list[Array]:
        """Policies that each mend a third of one poor policy's mistakes.

        Most episodes make any given mistake, so cloning copies it. Yet some episodes take the
        optimal action in every state, so an agent that joins their pieces can be optimal.
        """
        poor = self._flawed_actions(_STITCH_BASE_SCORE)
        mender = np.cumsum(poor != self._optimal_actions) % _STITCH_PIECES
        return [np.where(mender == k, self._optimal_actions, poor) for k in range(_STITCH_PIECES)]

    def _collect(self, size: int, behavior: str, seed: int) -> Dataset:
        rng = stream(seed, "data", self.name, behavior)
        tables = self._behavior_tables(behavior)
        batches: list[dict[str, Array]] = []
        rows = 0
        while rows < size:
            batches.append(self._episodes(tables, len(batches) * _EPISODES_AT_ONCE, rng))
            rows += len(batches[-1]["rewards"])
        log: dict[str, Any] = {
            key: np.concatenate([batch[key] for batch in batches])[:size] for key in batches[0]
        }
        return Dataset.from_arrays(
            **log,
            terminals=self.mdp.terminal[log["next_observations"]],
            observation_space=Discrete(self.mdp.states),
            action_space=Discrete(self.mdp.actions),
            reward_range=self.mdp.reward_range,
            can_terminate=bool(self.mdp.terminal.any()),
            features=self.features,
        )

    def _episodes(self, tables: Array, first_id: int, rng: np.random.Generator) -> dict[str, Array]:
        followed = rng.integers(len(tables), size=_EPISODES_AT_ONCE)
        running = np.arange(_EPISODES_AT_ONCE)
        states = self.mdp.start(_EPISODES_AT_ONCE, rng)
        steps: list[tuple[Array, ...]] = []
        while len(running) and len(steps) < self.max_episode_steps:
            actions = draw(tables[followed[running], states], rng)
            next_states, rewards = self.mdp.step(states, actions, rng)
            steps.append((first_id + running, states, actions, rewards, next_states))
            going_on = ~self.mdp.terminal[next_states]
            running, states = running[going_on], next_states[going_on]
        names = ("episode_ids", "observations", "actions", "rewards", "next_observations")
        log = dict(zip(names, map(np.concatenate, zip(*steps, strict=True)), strict=True))
        order = np.argsort(log["episode_ids"], kind="stable")
        return {name: column[order] for name, column in log.items()}
