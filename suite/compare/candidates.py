"""The policies that compete, each in the very form in which it would be saved."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...algorithms.distillation import distil
from ...algorithms.guards.limits import allowed_probs
from ...algorithms.guards.support import ConstantPolicy, Support, SupportedPolicy
from ...algorithms.stored_policy import ArrayPolicy
from ...envs.data.dataset import Dataset
from ...envs.errors import InputError
from ...envs.policy import Policy
from ...envs.spaces import count
from ...envs.storable import to_safetensors
from ...envs.types import Array
from ..estimators.evidence import Evidence
from ..estimators.one_step import OneStepEvaluator
from ..estimators.returns import returns_to_go
from .log import Log

IMITATION = "imitation of the behaviour"
_CONSTANTS_TRIED = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    policy: Policy
    kind: Literal["agent", "constant", "imitation", "rule"]
    #: Whether it owes nothing to the log, so that every episode can judge it.
    is_fixed: bool = False
    #: Whether the agent's policy is code, so that this is a network which copies it.
    is_copy: bool = False
    #: The action of a constant policy.
    action: int | None = None


class Entries:
    """Makes candidates from what was learnt on the `learning` episodes of a log."""

    def __init__(self, log: Log, learning: Dataset, evidence: Evidence) -> None:
        self._log, self._learning, self._evidence = log, learning, evidence
        self._support = Support.of(learning).with_margins(learning) if evidence.support else None

    def of_agents(self, policies: Mapping[str, Policy]) -> Iterator[Candidate]:
        is_table = self._learning.observations.ndim == 1
        for name, policy in policies.items():
            is_copy = not (is_table or _is_data(policy))
            if is_copy or (is_table and not self._support):
                policy = distil(policy, self._learning, self._evidence.seed)
            yield Candidate(name, self._kept(policy), "agent", is_copy=is_copy)

    def simple(self) -> Iterator[Candidate]:
        """The behaviour's imitation, and the likeliest policies that always take one action."""
        if not (support := self._support):
            return
        yield Candidate(IMITATION, self._kept(None), "imitation")
        data, whole = self._log.data, self._evidence.support
        assert whole is not None
        is_exact = isinstance(self._evidence.weighted, OneStepEvaluator)
        # Shares that are counted in each state stay right for a policy that depends on those
        # counts. Logged propensities don't, so there only the learning episodes may shape it.
        is_counted = is_exact and not whole.tree and data.propensities is None
        is_counted = is_counted and not self._log.private[data.observations].any()
        if is_exact:
            is_whole = self._always_shown(whole, data)
            for action in self._likeliest(data, is_whole | is_counted):
                name, policy = f"always {self._log.labels[action]}", self._constant(action)
                if not is_whole[action]:
                    name, policy = f"{name}, where tried", self._kept(self._always(action), whole)
                yield Candidate(name, policy, "constant", is_fixed=True, action=action)
        if is_counted:
            return
        is_whole = self._always_shown(support, self._learning)
        for action in self._likeliest(self._learning, ~(is_whole & is_exact))[: 1 + is_exact]:
            name, policy = f"always {self._log.labels[action]}", self._kept(self._always(action))
            is_plain = (policy.probs(data.observations)[:, action] > 1 - 1e-6).all()
            name += ", where the learning episodes tried it" * (not is_plain)
            yield Candidate(name, policy, "constant", action=action)

    def _likeliest(self, data: Dataset, among: Array) -> Array:
        """The actions that were followed by the highest returns, for their chances."""
        returns = returns_to_go(data, self._evidence.gamma)
        weights = np.ones(len(data)) if data.propensities is None else 1 / data.propensities
        totals = np.bincount(data.actions, weights, len(among))
        leads = np.bincount(data.actions, weights * (returns - returns.mean()), len(among))
        order = np.argsort(-leads / totals.clip(min=1), kind="stable")
        return np.asarray(order[(among & (totals > 0))[order]][:_CONSTANTS_TRIED])

    def _always_shown(self, support: Support, data: Dataset) -> Array:
        """Marks the actions that `support` shows in every state of the whole log."""
        states, mask = self._log.data.observations, data.action_mask
        shown = support.shown[np.unique(support.places(states))].all(axis=0)
        if states.ndim == 1 and self._log.private[states].any():
            return np.zeros(len(shown), dtype=bool)
        return np.asarray(shown & mask.at(states).all(axis=0) if mask else shown)

    def _always(self, action: int) -> ConstantPolicy:
        return ConstantPolicy(np.eye(len(self._log.labels))[action])

    def _constant(self, action: int) -> Policy:
        """It takes the action even in a state that the log lacks."""
        if self._learning.observations.ndim > 1:
            return self._always(action)
        table = self._always(action).probs(np.arange(count(self._learning.observation_space) + 1))
        return ArrayPolicy({"table": table}, discrete=True, sampled=True)

    def _kept(self, policy: Policy | None, support: Support | None = None) -> Policy:
        """The policy where `support` shows its action, and elsewhere the behaviour.

        By default that is the support of the learning episodes.
        """
        support, whole = support or self._support, self._evidence.support
        mask = self._learning.action_mask
        if support is None or whole is None:
            assert policy is not None
            return policy
        if support.tree:
            return SupportedPolicy(policy, support, mask is not None, sampled=True)
        every = np.arange(len(support.counts))
        table = support.kept(policy, every, mask)
        is_new = ~support.counts.any(axis=1) & whole.counts.any(axis=1)
        table[is_new] = whole.shares[is_new]
        usual = ConstantPolicy(support.usual, sampled=True)
        unknown = allowed_probs(usual, every, mask.at(every)) if mask else usual.probs(every)
        table = np.where(self._log.private[:, None], unknown, table)
        # In a state that the log lacks, it does what the log does on average.
        return ArrayPolicy(
            {"table": np.vstack([table, support.usual])}, discrete=True, sampled=True
        )


def _is_data(policy: Policy) -> bool:
    try:
        return bool(to_safetensors(policy))
    except InputError:
        return False
