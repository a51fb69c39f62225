"""What each command does. `cli.py` only parses the arguments."""

from ...envs.moves import forward_old_names

forward_old_names(__name__)
