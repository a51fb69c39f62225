"""Checking a results folder, which may come from anyone."""
