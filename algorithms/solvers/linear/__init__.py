"""Ridge regression and value iteration on fixed features."""
