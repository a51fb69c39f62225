"""The linear function with the lowest f(s₀, π), among those that fit the data."""
