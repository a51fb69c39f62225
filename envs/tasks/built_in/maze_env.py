"""Gymnasium-Robotics' ball in a maze, with one fixed goal. Importing this needs that package."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.wrappers import TransformObservation

with redirect_stderr(io.StringIO()):  # it prints a notice about its other environments
    from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv

_CELLS = {"#": 1, ".": 0, "G": "g"}


def point_maze(layout: Sequence[str]) -> gymnasium.Env[Any, Any]:
    """A state is the ball's position and velocity. Each step near the goal pays 1."""
    env = PointMazeEnv([[_CELLS[cell] for cell in row] for row in layout])
    Path(env.tmp_xml_file_path).unlink()  # or every episode would leave a file behind
    env.position_noise_range = 0.0  # the state doesn't show the goal, so the goal must not move
    states = env.observation_space["observation"]
    return TransformObservation(env, lambda seen: seen["observation"], states)
