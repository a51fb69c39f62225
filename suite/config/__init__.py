"""Experiments, and the TOML files that describe them."""
