"""Logs that are kept as tables, with columns and labels of their own."""
