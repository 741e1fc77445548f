"""Privacy: accounting, DP-SGD, the sparse vector technique, the parts of mechanisms, and audits."""
