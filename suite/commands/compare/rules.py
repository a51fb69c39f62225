"""A rule of the user's, known only by the action that it gives in each row of the log."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ....envs.errors import InputError
from ....envs.policy import Policy
from ....envs.spaces import standardisation
from ....envs.types import Array


class Rule(Policy):
    """At a state that is in no row, such as the last s′ of an episode, it copies the nearest."""

    def __init__(self, name: str, observations: Array, actions: Array) -> None:
        self._actions, points = actions, observations.reshape(len(observations), -1)
        self._scale = standardisation(points)[1]
        points, rows = np.unique(points, axis=0, return_index=True)
        self._tree, self._rows = KDTree(points / self._scale), rows
        if differing := int((self.act(observations) != actions).reshape(len(actions), -1).sum()):
            raise InputError(
                f"--candidate {name} gives different actions for the same features, in "
                f"{differing:,} rows. Add the columns that the rule uses to --features"
            )

    def act(self, observations: ArrayLike, rng: np.random.Generator | None = None) -> Array:
        points = np.reshape(observations, (-1, len(self._scale))) / self._scale
        return np.asarray(self._actions[self._rows[self._tree.query(points)[1]]])
