"""Off-policy evaluation: judging a policy from a log alone."""
