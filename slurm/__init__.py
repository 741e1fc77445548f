"""Running any picklable calls as jobs, on SLURM or on this machine."""
