"""The figures by which a model is judged."""
