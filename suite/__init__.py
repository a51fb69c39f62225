"""Experiments, the runner, statistics, figures and the command line."""
