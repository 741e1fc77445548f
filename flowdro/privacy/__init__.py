"""Differential privacy, the privacy-utility front, privacy mechanisms and their audit."""
