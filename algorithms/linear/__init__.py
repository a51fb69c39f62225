"""Agents that are linear in fixed features, and solved without gradient descent."""
