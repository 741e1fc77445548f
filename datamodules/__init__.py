"""Data sets, and readers for the files of users."""
