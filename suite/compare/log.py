"""A log as `compare` holds it, and a policy of it as a file."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ...algorithms.guards.limits import Extent
from ...algorithms.stored_policy import ArrayPolicy, StoredPolicy
from ...envs.data.dataset import Dataset
from ...envs.io.tables.clock import last_common_step, rewards_vary_with_step, unpooled, with_clock
from ...envs.io.tables.encoding import TableEncoding
from ...envs.io.tables.states import FEWEST_ALIKE
from ...envs.policy import Policy
from ...envs.spaces import count
from ...envs.types import Array
from ..estimators.horizon import time_limit

_TAIL_ROWS = 10


@dataclass(frozen=True, eq=False)
class Log:
    data: Dataset
    encoding: TableEncoding | None = None
    #: The step's column, and its value at each place of an episode, if policies may be told it.
    clock: tuple[str, Array] | None = None
    #: Whether the episodes are known to be in the order of time.
    is_dated: bool = False
    #: Whether the last feature is the step.
    is_timed: bool = False
    #: What each action's number stands for. Only the saved policy turns numbers back into those.
    own_actions: Array | None = None
    #: Whether the reward range is only that of the logged rewards.
    is_range_observed: bool = False
    #: Whether the features are merely a table's other columns, which the user didn't name.
    are_features_guessed: bool = False
    #: The table's column that orders the rows, if it is no feature.
    order_column: str | None = None

    @property
    def judged(self) -> Dataset:
        """The data with the reward range that bounds assume.

        A worst reward that was seen only once is probably not the worst that can happen. So that
        end of an observed range moves out by as much again as it lies beyond the tenth worst.
        """
        if not self.is_range_observed:
            return self.data
        rewards = np.sort(self.data.rewards)
        low, high = (
            own[0] if own[0] == own[:2][-1] else 2 * own[0] - own[:_TAIL_ROWS][-1]
            for own in (rewards, rewards[::-1])
        )
        ends = min(low, self.data.reward_range[0]), max(high, self.data.reward_range[1])
        return replace(self.data, reward_range=(float(ends[0]), float(ends[1])))

    @property
    def labels(self) -> list[str]:
        """Those of the discrete actions."""
        if self.encoding and self.encoding.actions:
            return self.encoding.written or self.encoding.actions
        own = self.own_actions
        return list(map(str, range(count(self.data.action_space)) if own is None else own.tolist()))

    def features(self, rows: Array | slice) -> pd.DataFrame:
        """These rows' states, as columns that a reader would know."""
        states = self.data.observations[rows]
        if self.encoding:
            return self.encoding.decoded(states)
        if states.ndim == 1:
            return pd.DataFrame({"state": pd.Categorical(states)})
        return pd.DataFrame(states, copy=False).add_prefix("column ")

    def timed(self, rows: Array) -> Self | None:
        """The same log with the step in its states, if that matters.

        It does under a time limit, or if the rewards of these `rows` vary with it.
        """
        if not (self.encoding and self.clock):
            return None
        if time_limit(self.data):
            last = len(self.clock[1]) - 1
        elif rewards_vary_with_step(self.data, rows):
            last = last_common_step(self.data)
        else:
            return None
        if (found := with_clock(self.data, self.encoding, *self.clock, last)) is None:
            return None
        return replace(self, data=found[0], encoding=found[1], is_timed=True)

    @cached_property
    def private(self) -> Array:
        """Marks the numbered states that a file leaves out, since each would give a row away."""
        rows = np.bincount(self.data.observations, minlength=count(self.data.observation_space))
        columns = len(self.encoding.features) - self.is_timed if self.encoding else 1
        return np.asarray((rows < FEWEST_ALIKE) & (columns > 1))

    def stored(self, policy: Policy, name: str) -> StoredPolicy:
        states, encoding = self.data.observations, self.encoding
        if states.ndim > 1:
            facts = Extent.of(states), self.own_actions, self.data.observation_keys
            return StoredPolicy(policy, name, encoding, *facts)
        assert isinstance(policy, ArrayPolicy)
        kept = np.flatnonzero(~self.private)
        if encoding and encoding.states:
            encoding = encoding.model_copy(update={"states": [encoding.states[k] for k in kept]})
        if encoding and self.clock and self.is_timed:
            encoding, sources = unpooled(encoding, self.clock[1])
            kept = kept[sources]
        policy = replace(policy, arrays={"table": policy.arrays["table"][[*kept, -1]]})
        known = np.flatnonzero(np.isin(kept, states))
        return StoredPolicy(policy, name, encoding, known, self.own_actions)
