"""A measure of uncertainty is taken off every value."""
