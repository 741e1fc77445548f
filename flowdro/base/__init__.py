"""Errors, checks, atomic writes and locks. Nothing here imports beyond the standard library."""
