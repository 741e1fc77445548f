"""Random search."""

import numpy as np

from flowdro.privacy.pareto.searches.base import Search
from flowdro.privacy.pareto.space import Array


class RandomSearch(Search):
    """Draws each axis independently: uniformly, or uniformly in the logarithm on a log axis.

    References:
        Bergstra and Bengio (2012), Random Search for Hyper-Parameter Optimization.

    Example:
        >>> from flowdro import Real, pareto_search
        >>> pareto_search({"noise": Real(1, 9)}, search="random").ask().status
        'pending'
    """

    def propose(self, rng: np.random.Generator) -> Array:
        return rng.random((1, len(self.space)))
