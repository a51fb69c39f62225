"""Replaying logged transitions in a MuJoCo environment whose observation is its state."""

from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..flattening import flat_observation
from ..seeding import seeded_globals
from ..simulator import Simulator, action_caster

_ROWS = 50
_CLIPPED_SPEED = 10.0  # Hopper and Walker2d show no more


def replay_error(data: Dataset, simulator: Simulator) -> float | None:
    """The lower quartile of some transitions' largest errors in s′, or None if it can't be told.

    Steps at a joint's limit differ between versions of MuJoCo, so the median can be large.
    """
    with seeded_globals(0), simulator.make_env() as env:
        body: Any = env.unwrapped
        if not (hasattr(body, "set_state") and hasattr(getattr(body, "data", None), "qpos")):
            return None
        seen = simulator.reset(env, 0)
        state, positions = np.append(body.data.qpos, body.data.qvel), len(body.data.qpos)
        hidden = len(state) - seen.size  # such as how far it has run
        if hidden < 0 or not np.allclose(state[hidden:], seen):
            return None
        rows = np.flatnonzero(~data.terminals)
        rows = rows[:: 1 + len(rows) // (4 * _ROWS)]
        rows = rows[(np.abs(data.observations[rows]) != _CLIPPED_SPEED).all(axis=1)]
        cast, errors = action_caster(env.action_space), []
        for row in rows[:: 1 + len(rows) // _ROWS]:
            simulator.reset(env, 0)
            body.set_state(
                *np.split(np.append(state[:hidden], data.observations[row]), [positions])
            )
            reached = flat_observation(env.step(cast(data.actions[row]))[0])
            errors.append(np.abs(reached - data.next_observations[row]).max())
    return float(np.quantile(errors, 0.25)) if errors else None
