"""Differential privacy: the accountant, DP-SGD and the sparse vector technique."""
