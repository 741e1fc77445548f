"""Which samples are copies of training samples, perhaps saved with fewer digits."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

# In standard deviations, for every value of a sample.
_TOLERANCES = np.array([0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
# Copies count if this much more of a sample has them than of the test data, where it is by chance.
_NOTABLE_SHARE = 0.1
_MOST_COMPARED_VALUES = 32


class TrainingCopies:
    """Finds copies of `training` samples, where there are more of them than in `test`."""

    def __init__(self, training: Tensor, test: Tensor) -> None:
        spreads = training.flatten(1).std(dim=0, correction=0).cpu()
        self.compared = spreads.argsort(descending=True)[:_MOST_COMPARED_VALUES]
        self.units = spreads.where(spreads > 0, 1)[self.compared]
        self.tree = KDTree(np.unique(self._points(training), axis=0))
        self.by_chance = self._are_near(test).mean(axis=1)

    def among(self, x: Tensor) -> Tensor:
        """A mask of the copies, at the tolerance that sets them furthest apart from chance."""
        are_near = self._are_near(x)
        excess = are_near.mean(axis=1) - self.by_chance
        return torch.from_numpy(are_near[excess.argmax()] & (excess.max() > _NOTABLE_SHARE))

    def _are_near(self, x: Tensor) -> np.ndarray:
        """For each tolerance, which samples lie that near to a training sample."""
        reach = 2 * _TOLERANCES[-1]
        distances, _ = self.tree.query(self._points(x), p=np.inf, distance_upper_bound=reach)
        return distances <= _TOLERANCES[:, None]

    def _points(self, x: Tensor) -> np.ndarray:
        return (x.flatten(1).cpu()[:, self.compared].double() / self.units).numpy()
