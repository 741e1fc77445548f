"""Running attacks over a whole test set, and measuring what they return."""
