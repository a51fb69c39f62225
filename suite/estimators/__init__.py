"""Valuing policies from a log alone."""
