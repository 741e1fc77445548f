"""The user's model: building it, loading its weights, and fitting it to our inputs and outputs."""
