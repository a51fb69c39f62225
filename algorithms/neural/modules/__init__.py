"""The networks, actors and critics that neural methods are built from."""
