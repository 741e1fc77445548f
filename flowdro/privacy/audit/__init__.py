"""What a mechanism leaks: a panel of retrained adversaries, and an empirical lower bound on ε."""
