"""Differential privacy: accounting, DP-SGD and the sparse vector technique."""
