"""`reference`: the real figure on a second sample, and why it differs."""
