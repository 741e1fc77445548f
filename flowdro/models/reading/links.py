"""How a classifier's scores become its probability and its class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

# A response rises with the margin, which is the score of class 1 less that of class 0. Its second
# argument is −1 for the least value that the library's rounding could give, and 1 for the greatest.
Response = Callable[[float, int], float]

# The relative error of a probability that was computed in float32.
_ROUNDING = 1e-6
_FARTHEST_MARGIN = 1e30


class Leads(NamedTuple):
    """By true class and rival class, how far the rival's score must be ahead to be predicted.

    Attributes:
        possible: With any smaller lead it is not predicted.
        certain: With any greater lead the true class is not predicted.
    """

    possible: np.ndarray
    certain: np.ndarray


@dataclass(frozen=True)
class Link:
    """The rule by which a classifier decides. By default the greatest score wins.

    Attributes:
        probability: That of class 1, if there are two classes and it is a known response.
        predicts_one: Whether class 1 is predicted, where that is not by the greatest score.
        least_lead: If ties are exact, and so go to the first class, the least lead that is none.

    Example:
        >>> link = Link(logistic()).with_threshold(expit(2.0), positive=1)
        >>> link.leads(classes=2).possible.round(3).tolist()
        [[0.0, 2.0], [-2.0, 0.0]]
    """

    probability: Response | None = None
    predicts_one: Callable[[float, int], bool] | None = None
    least_lead: float = 0.0

    @classmethod
    def above_one_half(cls, probability: Response) -> Self:
        """The link of a model that predicts class 1 where its probability exceeds one half."""
        return cls(probability, lambda margin, side: probability(margin, side) > 0.5)

    def with_threshold(self, threshold: float, positive: int) -> Self:
        """Predict the class `positive` where its probability is at least the threshold."""
        probability = self.probability
        assert probability is not None

        def predicts_one(margin: float, side: int) -> bool:
            if positive == 1:
                return probability(margin, side) >= threshold
            # The library may not compute the probability of class 0 by this very subtraction.
            return 1 - rounded(probability(margin, side), side) < threshold

        return replace(self, predicts_one=predicts_one)

    def leads(self, classes: int) -> Leads:
        """What the rule asks of a rival's score."""
        if self.predicts_one is None:
            later = np.triu(np.ones((classes, classes)), k=1)
            return Leads(later * self.least_lead / 2, later * self.least_lead / 2)
        low, high = self._boundary(side=1)[0], self._boundary(side=-1)[1]
        return Leads(np.array([[0, low], [-high, 0]]), np.array([[0, high], [-low, 0]]))

    def _boundary(self, side: int) -> tuple[float, float]:
        """Two margins between which class 1 begins. The rule is monotone, so bisection finds it."""
        assert self.predicts_one is not None
        below, above = -_FARTHEST_MARGIN, _FARTHEST_MARGIN
        for _ in range(150):
            middle = (below + above) / 2
            if self.predicts_one(middle, side):
                above = middle
            else:
                below = middle
        return below, above


def rounded(value: float, side: int) -> float:
    """The least (side −1) or greatest (side 1) that float32 could have made of a value."""
    return value + side * _ROUNDING * abs(value)


def response(function: Callable[[float], float]) -> Response:
    """The response of a rising function that the library computes in floating point."""
    return lambda margin, side: rounded(function(margin), side)


def logistic(steepness: float = 1.0) -> Response:
    """1 / (1 + exp(−steepness · margin))."""
    return response(lambda margin: expit(steepness * margin))
