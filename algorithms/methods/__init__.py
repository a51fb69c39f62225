"""One file for each method, under its kind of pessimism. `algorithms` imports them all."""
