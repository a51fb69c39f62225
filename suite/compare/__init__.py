"""Ranking methods on a log of your own, with or without a simulator."""
