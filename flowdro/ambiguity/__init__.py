"""Ambiguity sets: each is one kind of shift of the data, and finds its worst case."""
