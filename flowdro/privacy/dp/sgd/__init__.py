"""DP-SGD and DP-Adam, with per-sample gradients or ghost clipping."""
