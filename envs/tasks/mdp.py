"""A finite MDP: exact values, and sampled steps."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from ..types import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class FiniteMDP:
    """A step from s under a earns 1 with probability `success[s, a]`, and for certain
    `arrival[s′]` and that transition's entry of `move_rewards`.
    """

    transitions: sparse.csr_array  # (S·A, S), row s·A + a
    success: Array  # (S, A)
    arrival: Array  # (S,)
    move_rewards: Array | None = None  # one for each stored entry of `transitions`
    initial: Array  # (S,)
    terminal: Array  # (S,), true where arriving ends the episode

    @property
    def states(self) -> int:
        return int(self.success.shape[0])

    @property
    def actions(self) -> int:
        return int(self.success.shape[1])

    @property
    def reward_range(self) -> tuple[float, float]:
        low, high = self.arrival.min(), self.arrival.max() + self.success.any()
        return float(low + self._on_moves.min()), float(high + self._on_moves.max())

    @cached_property
    def ongoing_reward_range(self) -> tuple[float, float] | None:
        """Of the steps that don't end the episode, in an MDP where some do."""
        if not self.terminal.any():
            return None
        pairs = np.repeat(np.arange(self.success.size), np.diff(self.transitions.indptr))
        arrivals = self.transitions.indices
        goes_on = ~self.terminal[pairs // self.actions] & ~self.terminal[arrivals]
        if not goes_on.any():
            return 0.0, 0.0
        certain = (self.arrival[arrivals] + self._on_moves)[goes_on]
        return float(certain.min()), float(
            (certain + (self.success.flat[pairs[goes_on]] > 0)).max()
        )

    @cached_property
    def mean_rewards(self) -> Array:
        on_arrival = (self.transitions @ self.arrival).reshape(self.states, -1)
        weighted = self.transitions.data * self._on_moves
        on_moves = np.add.reduceat(weighted, self.transitions.indptr[:-1]).reshape(self.states, -1)
        return np.asarray(self.success + on_arrival + on_moves)

    def backup(self, values: Array, gamma: float) -> Array:
        """r(s, a) + γ E V(s′), shape (S, A)."""
        next_values = self.transitions @ np.where(self.terminal, 0.0, values)
        return np.asarray(self.mean_rewards + gamma * next_values.reshape(self.states, -1))

    def values(self, probs: Array, gamma: float) -> Array:
        """The discounted value of each state under the policy `probs`, shape (S,)."""
        rewards, chain = self._under(probs)
        return np.linalg.solve(np.eye(self.states) - gamma * chain, rewards)

    def visits(self, probs: Array, gamma: float) -> Array:
        """The expected discounted number of visits to each pair, shape (S, A)."""
        states = np.linalg.solve(
            np.eye(self.states) - gamma * self._under(probs)[1].T, self.initial
        )
        return np.asarray(states.clip(min=0)[:, None] * probs)

    def episode_visits(self, probs: Array, steps: int) -> Array:
        """The expected undiscounted visits to each pair in an episode of at most `steps` steps."""
        chain, alive, total = self._under(probs)[1], self.initial, np.zeros(self.states)
        for _ in range(steps):
            total, alive = total + alive, alive @ chain
            if alive.sum() < 1e-13:
                break
        return np.asarray(total[:, None] * probs)

    def most_visits(self, gamma: float) -> Array:
        """For each pair, the most discounted visits that any policy pays it.

        That policy hurries to the state, and takes the action there each time that it returns.
        """
        goes_on = gamma * self.transitions @ sparse.diags_array(1.0 - self.terminal)
        reach = np.eye(self.states)  # [x, s] is the highest E γ^(steps from x to s)
        while True:
            after = (goes_on @ reach).reshape(self.states, self.actions, self.states)
            before, reach = reach, np.maximum(reach, after.max(axis=1))
            if (reach - before).max() < 1e-12:
                returns = after.diagonal(axis1=0, axis2=2).T
                return np.asarray((self.initial @ reach)[:, None] / (1 - returns))

    def total_reward(self, probs: Array, steps: int) -> float:
        """The expected undiscounted return of an episode of at most `steps` steps."""
        return float((self.episode_visits(probs, steps) * self.mean_rewards).sum())

    def best_total_reward(self, steps: int) -> float:
        values = np.zeros(self.states)
        for _ in range(steps):
            values = self.backup(values, 1.0).max(axis=1)
        return float(self.initial @ values)

    def optimal_actions(self, gamma: float) -> Array:
        """An optimal action for each state, by policy iteration."""
        actions = np.zeros(self.states, dtype=np.int64)
        while True:
            q = self.backup(self.values(np.eye(self.actions)[actions], gamma), gamma)
            # Above the rounding errors of large values, and far below small values themselves.
            tie = np.clip(1e-11, 1e-14 * np.abs(q).max(), 1e-8 * np.abs(q).max())
            improvable = q.max(axis=1) > q[np.arange(self.states), actions] + 10 * tie
            if not improvable.any():
                return actions
            # The first near-best action, so that rounding doesn't choose among equals.
            first_best = (q >= q.max(axis=1, keepdims=True) - tie).argmax(axis=1)
            actions = np.where(improvable, first_best, actions)

    def value_bounds(self, gamma: float) -> tuple[float, float]:
        """The lowest and the highest Q of any policy, at the states that aren't terminal."""
        opposite = replace(
            self, success=-self.success, arrival=-self.arrival, move_rewards=-self._on_moves
        )
        least, most = (mdp.optimal_q(gamma)[~self.terminal].max() for mdp in (opposite, self))
        return -float(least), float(most)

    def optimal_q(self, gamma: float) -> Array:
        """Q*, shape (S, A)."""
        best = np.eye(self.actions)[self.optimal_actions(gamma)]
        return self.backup(self.values(best, gamma), gamma)

    def start(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.states, size=count, p=self.initial)

    def step(self, states: Array, actions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Sampled next states and rewards."""
        rows = states * self.actions + actions
        first, end = self.transitions.indptr[rows], self.transitions.indptr[rows + 1]
        below = self._cumulative[first]
        target = below + rng.random(len(rows)) * (self._cumulative[end] - below)
        entry = np.clip(np.searchsorted(self._cumulative, target, side="right") - 1, first, end - 1)
        next_states = self.transitions.indices[entry].astype(np.int64)
        succeeded = rng.random(len(rows)) < self.success[states, actions]
        return next_states, succeeded + self.arrival[next_states] + self._on_moves[entry]

    @cached_property
    def digest(self) -> str:
        """Changes with any transition, reward, start or end."""
        moves = self.transitions
        parts = moves.data, moves.indices, moves.indptr, self.mean_rewards
        content = b"".join(part.tobytes() for part in (*parts, self.initial, self.terminal))
        return hashlib.sha256(content).hexdigest()

    @cached_property
    def _on_moves(self) -> Array:
        return np.zeros(self.transitions.nnz) if self.move_rewards is None else self.move_rewards

    @cached_property
    def _cumulative(self) -> Array:
        return np.append(0.0, np.cumsum(self.transitions.data))

    def _under(self, probs: Array) -> tuple[Array, Array]:
        chain = (averaging_matrix(probs) @ self.transitions).toarray() * ~self.terminal
        return (probs * self.mean_rewards).sum(axis=1), chain


def averaging_matrix(probs: Array) -> sparse.csr_array:
    """The (S, S·A) matrix that averages each state's rows by the policy `probs`."""
    states, actions = probs.shape
    layout = (probs.ravel(), np.arange(probs.size), np.arange(states + 1) * actions)
    return sparse.csr_array(layout, shape=(states, probs.size))


class FiniteEnv(gymnasium.Env[Any, Any]):
    """A finite MDP behind Gymnasium's interface."""

    def __init__(self, mdp: FiniteMDP) -> None:
        self.mdp = mdp
        self.observation_space = Discrete(mdp.states)
        self.action_space = Discrete(mdp.actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.mdp.start(1, self.np_random)
        return int(self._state[0]), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        self._state, rewards = self.mdp.step(self._state, np.array([action]), self.np_random)
        state = int(self._state[0])
        return state, float(rewards[0]), bool(self.mdp.terminal[state]), False, {}
