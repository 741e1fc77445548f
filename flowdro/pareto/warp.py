"""A scale for errors on which the differences between good settings are not lost."""

import numpy as np

from flowdro.pareto.space import Array


class Warp:
    """Linear up to the median of some values, and logarithmic far beyond it.

    Bad settings are worse by tenths, and good ones differ by thousandths. A stationary GP of the
    plain values would spend itself on the bad ones. One of the logit would spend itself on errors
    near 0, which all have much the same hypervolume.

    Attributes:
        targets: The given values on this scale.
    """

    def __init__(self, values: Array) -> None:
        self._knee = np.median(values)
        self._width = self._knee - values.min() or np.ptp(values) or 1.0
        z = (values - self._knee) / self._width
        self.targets = np.minimum(z, 0) + np.arcsinh(np.maximum(z, 0))

    def undo(self, warped: Array) -> Array:
        """Warped values, back on the scale that was given."""
        return self._knee + self._width * (np.minimum(warped, 0) + np.sinh(warped.clip(0, 20)))
