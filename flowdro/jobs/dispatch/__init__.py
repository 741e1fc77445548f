"""Runs as jobs of a scheduler: sending them out, and learning what has become of them."""
