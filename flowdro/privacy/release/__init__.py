"""What `tune` and `release` publish: the weights, the preprocessing and the privacy statement."""
