"""The files of a results folder, and the rules for replacing them."""
