"""`subgroup`: the worst part of the population that the features pick out."""
