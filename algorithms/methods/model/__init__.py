"""Planning in a model that punishes what it doesn't know."""
