"""The entry points that Minari datasets from release 1.0's `collect` name."""

from .tasks.d4rl_mujoco import HalfCheetah, Hopper, Walker2d

__all__ = ["HalfCheetah", "Hopper", "Walker2d"]
