"""Pessimism about the value of the start state alone."""
