"""A log as evidence about policies: the episodes that may judge them, and the models they share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from gymnasium.spaces import Discrete
from scipy.special import stdtrit

from ...algorithms.guards.support import Support
from ...envs.data.dataset import Dataset
from ...envs.data.subsets import subset
from ...envs.policy import Policy
from ...envs.streams import stream
from ...envs.types import Array
from .fqe import LinearEvaluator
from .horizon import is_one_step, value_limits
from .one_step import OneStepEvaluator
from .sequential import SequentialEvaluator
from .terms import Terms

_ONE_SIDED = 1.645  # the normal quantile for 95%
_UNSEEN = 2  # the largest outcomes that a log may lack by chance, as in Wilson's interval


class Mean(NamedTuple):
    value: float
    standard_error: float
    samples: int
    #: How far one reward can move a term.
    swing: float = 0.0

    @classmethod
    def of(cls, terms: Array, swing: float = 0.0) -> Self:
        error = float(terms.std(ddof=1) / math.sqrt(len(terms))) if len(terms) > 1 else 0.0
        return cls(float(terms.mean()), error, len(terms), swing)

    @property
    def interval(self) -> tuple[float, float]:
        """Student's at 95%, widened for rare rewards, with which it can miss half the time."""
        error = math.hypot(self.standard_error, _UNSEEN * self.swing / self.samples)
        reach = float(stdtrit(max(self.samples - 1, 1), 0.975)) * error
        return self.value - reach, self.value + reach


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """A policy's estimates. None of them is a bound: `compare`'s certificate makes those."""

    #: The behaviour's value plus the gain, since what two policies share cancels in that.
    value: Mean
    gain: Mean
    direct: float
    importance_weighted: float
    doubly_robust: float
    #: The value, less its noise, with the lowest value for whatever the log doesn't show.
    cautious: float
    #: The number of equally weighted rows that would be as precise.
    effective_rows: float
    unsupported: float


class Evidence:
    """`order` holds the episodes, shuffled. The first `known` may have made the policies."""

    def __init__(
        self, data: Dataset, gamma: float, seed: int, order: Array | None = None, known: int = 0
    ) -> None:
        self.data, self.gamma, self.seed, self.known = data, gamma, seed, known
        self.order = stream(seed, "folds").permutation(data.episodes) if order is None else order
        self._assessed: dict[Policy, Assessment] = {}
        self._terms: dict[Policy, Terms] = {}

    @cached_property
    def held_out(self) -> Dataset:
        rows = np.flatnonzero(np.isin(self.data.episode_ids, self.order[self.known :]))
        return subset(self.data, rows) if self.known else self.data

    @cached_property
    def support(self) -> Support | None:
        """Where the whole log shows each discrete action."""
        return Support.of(self.data) if isinstance(self.data.action_space, Discrete) else None

    @cached_property
    def linear(self) -> LinearEvaluator:
        return LinearEvaluator(self.held_out, self.gamma, self.seed)

    @cached_property
    def weighted(self) -> OneStepEvaluator | SequentialEvaluator:
        parts = self.data, self.order, self.known
        if self.support and is_one_step(self.data):
            return OneStepEvaluator(*parts, self.support, self.seed)
        return SequentialEvaluator(*parts, self.support, self.gamma, self.seed)

    @cached_property
    def behavior(self) -> Mean:
        return Mean.of(self.weighted.behavior(), float(np.ptp(self.data.reward_range)))

    def terms(self, policy: Policy) -> Terms:
        if policy not in self._terms:
            self._terms[policy] = self.weighted.terms(policy)
        return self._terms[policy]

    def assess(self, policy: Policy, terms: Terms | None = None) -> Assessment:
        """`terms` are the policy's, if they have been worked out."""
        if policy not in self._assessed:
            self._assessed[policy] = self._assessment(terms or self.terms(policy))
        return self._assessed[policy]

    def _assessment(self, terms: Terms) -> Assessment:
        (low, high), weights = value_limits(self.data, self.gamma), terms.row_weights
        swing = float(np.ptp(self.data.reward_range) * weights.max(initial=1))
        robust, gain = (
            Mean.of(own.terms + terms.delayed, swing) for own in (terms.value, terms.gain)
        )
        value, direct = self.behavior.value + gain.value, float(terms.direct.mean())
        # A forest's errors build up over steps, so where it disagrees the lower is believed.
        is_blurred = isinstance(self.weighted, SequentialEvaluator) and not self.weighted.is_finite
        lowest = min(value, direct if is_blurred else value) - float(np.mean(terms.doubt))
        return Assessment(
            value=robust._replace(value=float(np.clip(value, low, high))),
            gain=gain,
            direct=direct,
            importance_weighted=float(terms.importance_weighted.mean()),
            doubly_robust=robust.value,
            cautious=float(np.clip(lowest, low, high)) - _ONE_SIDED * gain.standard_error,
            effective_rows=float(weights.sum() ** 2 / (weights @ weights))
            if weights.any()
            else 0.0,
            unsupported=terms.unsupported,
        )
