"""The Dataset, and the checks and selections that make one."""
