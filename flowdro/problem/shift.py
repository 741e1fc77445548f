"""A change of the test data's distribution."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Shift:
    """Transport sets the points, and reweighting the weights. What is None stays as it was.

    Attributes:
        points: Where each test sample lies, in the order of the samples.
        weights: A factor on each sample's weight in the metric, shape (n,). Whole numbers say
            how often a sample occurs.
        labels: Each sample's label, for a shift that changes those too.
    """

    points: Tensor | None = None
    weights: Tensor | None = None
    labels: Tensor | None = None
