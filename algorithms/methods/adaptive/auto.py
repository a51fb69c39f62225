"""The agent with no setting: the log says how far to trust the behaviour, and the rewards."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from gymnasium.spaces import Box, Discrete

from ....envs.data.dataset import Dataset
from ....envs.policy import Mixture, Policy, TablePolicy, greedy
from ....envs.spaces import kind_of
from ....envs.types import Array
from ...agent import Agent, Run
from ...registry import register
from ...scales import horizon, reward_unit
from ...solvers.counted_model import TransitionCounts
from ...solvers.linear.features import feature_type
from ...solvers.shrinkage import Posterior, Prior, Shrinkage
from ..policy_constraint.td3bc import TD3BC
from ..value_penalty.cql import CQL

_ROUNDS, _MOST_BACKUPS = 6, 5000
_TOLERANCE = 1e-4  # of the reward unit


@dataclass(frozen=True)
class Recipe:
    """The constants, which the study `auto` takes out one by one. ρ is the log's narrowness."""

    #: The prior's mean for κ, over √ρ.
    trust: float = 2.0
    #: The prior's median for t.
    spread: float = 0.05
    #: Whether κ and t are fitted, or stay at their priors.
    is_fitted: bool = True
    #: The bonus is this times ½ + √ρ posterior deviations.
    bonus: float = 1.0
    #: The share of the behaviour's own bonus that is given back, so that it piles up less.
    refund: float = 0.5
    #: If given, ρ isn't measured.
    narrowness: float | None = None


class Beliefs:
    """Q and its posterior, each of which depends on the other."""

    def __init__(self, data: Dataset, gamma: float, recipe: Recipe) -> None:
        self._data, self._gamma, self._recipe = data, gamma, recipe
        self._range, self._tolerance = data.value_range(gamma), _TOLERANCE * reward_unit(data)
        transitions = TransitionCounts.of(data, gamma)
        self._barred = transitions.barred
        self._log = log = Shrinkage.of(transitions)
        self._root = math.sqrt(log.narrowness if recipe.narrowness is None else recipe.narrowness)
        trust = recipe.trust * self._root
        prior = Prior(trust, recipe.is_fitted * trust / 4, recipe.spread, recipe.is_fitted * 1.5)
        self.values = np.full(len(log.counts), data.rewards.mean() * horizon(data, gamma))
        for _ in range(_ROUNDS):
            self.posterior, before = log.posterior(self.values, prior), self.values
            self._bonus = self._bonus_of(self.posterior)
            penalty = self._bonus + self._barred
            best = partial(_highest, penalty=penalty)
            self.values = self._settled(best, 2 * horizon(data, gamma))
            if np.abs(self.values - before).max() < 10 * self._tolerance:
                break
        self.values = self._settled(best, 10 / (1 - gamma))

    def policy(self) -> Policy:
        """Where actions tie, as in a state that was never seen, it takes the log's commonest."""
        q, counts = self.posterior.backup(self.values) - self._bonus, self._log.counts
        usual = 1e-2 * self._tolerance * counts.sum(axis=0) / counts.sum()
        probs = greedy(q + usual - self._barred, 1e-6 * self._tolerance)
        estimate = self._start_value(self.values)
        return TablePolicy(probs, q.clip(*self._range), sampled=False, value_estimate=estimate)

    def value_of(self, probs: Array) -> float:
        """What any policy (S, A) is worth, by the measure that `policy` maximises."""
        ones = np.ones(probs.shape[1])
        values = self._settled(lambda q: (probs * (q - self._bonus)) @ ones, 10 / (1 - self._gamma))
        return self._start_value(values)

    def _bonus_of(self, posterior: Posterior) -> Array:
        bonus = self._recipe.bonus * (0.5 + self._root) * posterior.deviation
        usual = (self._log.behavior * bonus).sum(axis=1, keepdims=True)
        return np.asarray(bonus - self._recipe.refund * usual)

    def _settled(self, of_states: Callable[[Array], Array], backups: float) -> Array:
        values = self.values
        for _ in range(min(math.ceil(backups), _MOST_BACKUPS)):
            before, values = values, of_states(self.posterior.backup(values)).clip(*self._range)
            if np.abs(values - before).max() < self._tolerance:
                break
        return values

    def _start_value(self, values: Array) -> float:
        estimate = float(values[self._data.initial_observations].mean())
        return self._data.held_estimate(estimate, self._gamma)


def _highest(q: Array, penalty: Array) -> Array:
    return np.asarray((q - penalty).max(axis=1))


@register("auto")
class Auto(Agent):
    """Empirical Bayes, with the behaviour's preferences as evidence about values.

    It is this project's answer to the first open problem in the talk on Xie et al. (2021). On
    vectors it hands over to `cql`, and with continuous actions to `td3bc`.

    https://arxiv.org/abs/2106.06926
    """

    paper = "pessibench 2026"
    pessimism_kind = "adaptive"
    action_spaces = (Discrete, Box)

    def stand_in(self, data: Dataset) -> Agent | None:
        """The agent that it hands this data over to, if any."""
        kind = kind_of(data.observation_space, data.action_space)
        return {"vectors": CQL(), "control": TD3BC()}.get(kind)

    def function_class(self, data: Dataset) -> str:
        other = self.stand_in(data)
        return other.function_class(data) if other else feature_type(data).kind

    def train(self, run: Run) -> Policy | Mixture:
        if other := self.stand_in(run.data):
            return other.train(replace(run, device="cpu"))
        beliefs = Beliefs(run.data, run.gamma, Recipe())
        policy, posterior = beliefs.policy(), beliefs.posterior
        run.report(1, policy, trust=posterior.trust, spread=posterior.spread)
        return policy
