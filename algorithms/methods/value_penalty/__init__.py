"""The values of actions that the log lacks are pushed down."""
