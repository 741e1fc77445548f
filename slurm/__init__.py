"""Reserved for the SLURM launcher; the name is part of the fixed layout."""
