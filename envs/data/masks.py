"""Which actions are allowed in each state."""

from dataclasses import dataclass

import numpy as np

from ..types import Array


@dataclass(frozen=True, eq=False)
class ActionMask:
    """A row of `table` for each numbered state. Without one, each vector ends in its own flags."""

    actions: int
    table: Array | None = None

    def at(self, observations: Array) -> Array:
        """Shape (N, actions)."""
        if self.table is None:
            return observations[:, -self.actions :] > 0.5
        return np.asarray(self.table[observations])


def bars(mask: ActionMask | None, observations: Array) -> Array | float:
    """What to take off the actions' scores before choosing: ∞ where one is not allowed."""
    return 0.0 if mask is None else np.where(mask.at(observations), 0.0, np.inf)
