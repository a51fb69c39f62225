"""Gymnasium-Robotics' ball in a maze, with one fixed goal. Importing this needs that package."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

from ...types import Array

with redirect_stderr(io.StringIO()):  # it prints a notice about its other environments
    from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv

_CELLS = {"#": 1, ".": 0, "G": "g"}


class _FixedGoal(PointMazeEnv):  # type: ignore[misc]
    def add_xy_position_noise(self, xy_pos: Array) -> Array:
        """Only starts are moved. The state doesn't show the goal, so the goal must stay."""
        is_goal = np.array_equal(xy_pos, self.maze.unique_goal_locations[0])
        return xy_pos if is_goal else np.asarray(super().add_xy_position_noise(xy_pos))


def point_maze(layout: Sequence[str], start_noise: float = 0.25) -> gymnasium.Env[Any, Any]:
    """A state is the ball's position and velocity. Each step near the goal pays 1."""
    env = _FixedGoal([[_CELLS[cell] for cell in row] for row in layout])
    Path(env.tmp_xml_file_path).unlink()  # or every episode would leave a file behind
    env.position_noise_range = start_noise
    states = env.observation_space["observation"]
    return TransformObservation(env, lambda seen: seen["observation"], states)
