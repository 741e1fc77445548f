"""How a metric's values are compared and written. Nothing here imports torch."""

import math
from dataclasses import dataclass

from flowdro.base.text import figure


@dataclass(frozen=True)
class Scale:
    """What a stored run keeps of its metric. See `Metric` for the attributes."""

    name: str
    label: str
    higher_is_better: bool
    is_share: bool

    def is_worse(self, value: float, other: float) -> bool:
        """Whether `value` is strictly worse than `other`."""
        return value < other if self.higher_is_better else value > other

    def written(self, value: float) -> str:
        """A value as every table, sentence and picture shows it."""
        return f"{value:.1%}" if self.is_share else figure(value)

    def written_bound(self, bound: float) -> str:
        """A proved bound, rounded to the side on which it still holds."""
        if self.is_share:
            step = 1e-3
        else:
            step = min(10.0 ** (math.floor(math.log10(abs(bound) or 1)) - 3), 1)
        if self.higher_is_better:
            return self.written(math.floor(bound / step + 1e-6) * step)
        return self.written(math.ceil(bound / step - 1e-6) * step)

    def written_difference(self, difference: float) -> str:
        """A difference between two values, with its sign. That of shares is in points."""
        if self.is_share:
            return f"{100 * difference:+.1f}"
        return f"+{figure(difference)}" if difference >= 0 else figure(difference)
