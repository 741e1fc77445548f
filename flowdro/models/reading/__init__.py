"""Reads what a fitted model computes from lists of known classes and settings, or refuses it."""
