"""Methods with no pessimism."""
