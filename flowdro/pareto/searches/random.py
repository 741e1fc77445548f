"""Random search."""

import numpy as np

from flowdro.pareto.searches.base import Search
from flowdro.pareto.space import Array


class RandomSearch(Search):
    """Draws each axis independently: uniformly, or uniformly in the logarithm on a log axis."""

    def propose(self, rng: np.random.Generator) -> Array:
        return rng.random((1, len(self.space)))
