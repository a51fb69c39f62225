"""Sweeps that vary what a dataset covers, and measures of the coverage that results."""
