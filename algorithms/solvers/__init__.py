"""What methods are built from, where they take no gradient steps."""
