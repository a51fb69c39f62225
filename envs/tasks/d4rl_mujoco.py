"""Hopper, HalfCheetah and Walker2d with the bodies that D4RL was recorded with.

MuJoCo 2.1 weighed a capsule as a cylinder, and later versions weigh it truly. On Gymnasium's own
bodies a policy's score can move by tens of points.
"""

from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.walker2d_v5 import Walker2dEnv
from scipy.spatial.transform import Rotation

from ..types import Array

_DENSITY = 1000.0


class Hopper(HopperEnv):
    healthy_reward = 1.0  # paid on the step that falls, too

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _reweigh(self.model, self.data)


class Walker2d(Walker2dEnv):
    healthy_reward = 1.0

    def __init__(self, **options: Any) -> None:
        super().__init__(xml_file="walker2d.xml", **options)  # v5's file changed a foot's friction
        _reweigh(self.model, self.data)


class HalfCheetah(HalfCheetahEnv):
    def __init__(self, **options: Any) -> None:
        # Its file has a deprecated setting, which MuJoCo would log to the working folder.
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda message: None)
        try:
            super().__init__(**options)
        finally:
            mujoco.set_mju_user_warning(handler)
        _reweigh(self.model, self.data, total_mass=14.0)


def _reweigh(model: Any, data: Any, total_mass: float | None = None) -> None:
    for body in range(1, model.nbody):
        geoms = np.flatnonzero(model.geom_bodyid == body).tolist()
        masses, inertias = map(np.array, zip(*(_cylinder(model, g) for g in geoms), strict=True))
        centre = masses @ model.geom_pos[geoms] / masses.sum()
        offsets = model.geom_pos[geoms] - centre
        spread = offsets.T @ (masses[:, None] * offsets)
        moments, axes = np.linalg.eigh(inertias.sum(axis=0) + np.trace(spread) * np.eye(3) - spread)
        axes[:, 0] *= np.sign(np.linalg.det(axes))
        model.body_mass[body], model.body_inertia[body] = masses.sum(), moments
        if len(geoms) == 1:
            # Its frame stays its capsule's, as the compiled model has noted.
            frame = Rotation.from_quat(model.body_iquat[body], scalar_first=True).as_matrix()
            model.body_inertia[body] = np.diag(frame.T @ inertias[0] @ frame)
            continue
        model.body_ipos[body] = centre
        model.body_iquat[body] = Rotation.from_matrix(axes).as_quat(scalar_first=True)
    if total_mass is not None:
        mujoco.mj_setTotalmass(model, total_mass)
    mujoco.mj_setConst(model, data)


def _cylinder(model: Any, geom: int) -> tuple[float, Array]:
    """A capsule's mass, and its inertia about its centre in its body's frame, as a cylinder."""
    radius, half_length, _ = model.geom_size[geom]
    length = 2 * half_length + radius
    mass = _DENSITY * np.pi * radius**2 * length
    across, along = mass * (3 * radius**2 + length**2) / 12, mass * radius**2 / 2
    frame = Rotation.from_quat(model.geom_quat[geom], scalar_first=True).as_matrix()
    return mass, frame @ np.diag([across, across, along]) @ frame.T
