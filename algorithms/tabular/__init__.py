"""Agents that work on the counts of a finite task."""
