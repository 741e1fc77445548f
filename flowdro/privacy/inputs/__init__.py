"""Reading private records: each by itself and by what is declared, and by nothing else."""
