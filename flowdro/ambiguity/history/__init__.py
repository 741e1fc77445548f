"""`history`: from past sites or periods, the figure that the next one should beat."""
