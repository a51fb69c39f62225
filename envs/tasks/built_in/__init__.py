"""The tasks that come with pessibench."""
