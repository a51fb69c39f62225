"""The pessimistic critics of BCP and PACLE: the f with the lowest f(s₀, π) that fits the data."""
