"""A grid of runs: planned and checked, sent to a scheduler, and merged."""
