"""The searches for a Pareto front, one in each file."""
