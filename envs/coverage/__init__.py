"""Sweeps that vary what a dataset covers, and measures of the coverage that results."""

from ..moves import forward_old_names

forward_old_names(__name__)
