"""Privacy mechanisms, which perturb data to hide its label, one in each file."""
