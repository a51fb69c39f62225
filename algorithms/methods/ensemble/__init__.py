"""A lower bound over many critics."""
