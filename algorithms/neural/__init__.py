"""Agents trained by gradient descent, many at once, on the stacked trainer."""
