"""Search spaces, Pareto fronts, and the searches that find them."""
