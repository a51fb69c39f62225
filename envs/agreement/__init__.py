"""Comparing a dataset with the environment that will score its policies."""
