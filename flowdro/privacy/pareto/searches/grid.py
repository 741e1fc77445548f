"""Grid search."""

import math

import numpy as np

from flowdro.privacy.pareto.searches.base import Search
from flowdro.privacy.pareto.space import Array, Categorical


class GridSearch(Search):
    """Visits the coarsest grid that has `budget` points or more, in random order.

    The grid takes the centres (i + ½) / k of k equal cells, and every choice of a categorical axis.

    Example:
        >>> from flowdro import Real, pareto_search
        >>> search = pareto_search({"noise": Real(0, 4)}, search="grid", budget=2)
        >>> sorted(trial.settings["noise"] for trial in search)
        [1.0, 3.0]
    """

    def propose(self, rng: np.random.Generator) -> Array:
        axes = list(self.space.axes.values())
        counts = [int(axis.size) if isinstance(axis, Categorical) else 1 for axis in axes]
        while math.prod(counts) < min(self.budget, self.space.size):
            unfilled = [i for i, axis in enumerate(axes) if counts[i] < axis.size]
            counts[min(unfilled, key=counts.__getitem__)] += 1
        # A budget's worth of distinct cells holds a new one for as long as the search goes on.
        cells = rng.choice(math.prod(counts), min(self.budget, math.prod(counts)), replace=False)
        return (np.stack(np.unravel_index(cells, counts), axis=1) + 0.5) / counts
