"""`flowdro pareto`: the settings with the least error at each level of privacy."""
