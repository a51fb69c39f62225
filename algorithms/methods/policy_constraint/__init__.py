"""The policy keeps close to the logged actions."""
