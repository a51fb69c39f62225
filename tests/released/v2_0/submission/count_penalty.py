"""A method of your own: value iteration on counted transitions, less a penalty of 1/√count."""

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from pessibench.algorithms import Agent, DiscretePolicy, Pessimism, Run, register


class Greedy(DiscretePolicy):
    def __init__(self, q: np.ndarray) -> None:
        self.q = q

    def q_values(self, observations: np.ndarray) -> np.ndarray:
        return self.q[np.asarray(observations)]

    def probs(self, observations: np.ndarray) -> np.ndarray:
        q = self.q_values(observations)
        best = q == q.max(axis=1, keepdims=True)
        return best / best.sum(axis=1, keepdims=True)


@register("count-penalty")
class CountPenalty(Agent):
    observation_spaces = (Discrete,)
    pessimism_kind = "pointwise bonus"
    pessimism = Pessimism("penalty", grid=(0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0))

    penalty: float = 0.1  # in widths of the reward range
    backups: int = 500

    def train(self, run: Run) -> Greedy:
        data, gamma = run.data, run.gamma
        states, actions = data.observation_space.n, data.action_space.n
        pairs = data.observations * actions + data.actions
        counts = np.bincount(pairs, minlength=states * actions)
        shares = 1 / counts[pairs]
        moves = sparse.csr_array(
            (shares * ~data.terminals, (pairs, data.next_observations)), (len(counts), states)
        )
        rewards = np.bincount(pairs, shares * data.rewards, len(counts))
        rewards -= self.penalty * np.ptp(data.reward_range) / np.sqrt(counts.clip(min=1))

        lowest, values = data.value_range(gamma)[0], np.zeros(states)
        for _ in range(self.backups):
            q = np.where(counts, rewards + gamma * moves @ values, lowest).reshape(states, actions)
            values = q.max(axis=1).clip(min=lowest)
        policy = Greedy(q)
        policy.value_estimate = float(values[data.initial_observations].mean())
        return policy

    def function_class(self, data: object) -> str:
        return "tabular"
