"""Tasks, which make datasets and score policies."""
