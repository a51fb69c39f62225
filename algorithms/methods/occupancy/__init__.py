"""Methods that optimise the policy's visits, and keep those near the log's."""
