"""Training steps that several methods share."""
