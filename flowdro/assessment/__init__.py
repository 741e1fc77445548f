"""`assess` and its one result."""
