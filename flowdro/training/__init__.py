"""Fitting networks and flows. This is the only place that builds a Trainer."""
