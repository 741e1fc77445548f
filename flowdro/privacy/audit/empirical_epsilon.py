"""A lower bound on ε, from how well some test tells one class's releases from the others'.

If a mechanism is (ε, δ)-private between any two records, every test of "the label is k" has
1 − β ≤ e^ε α + δ. So upper limits ᾱ and β̄ on its errors give ε ≥ log((1 − δ − β̄) / ᾱ). A large
bound proves a leak. A small one proves nothing.

References:
    Jagielski, Ullman and Oprea (2020), Auditing Differentially Private Machine Learning.

Example:
    >>> y = np.arange(2000) % 2
    >>> round(Audit("perfect", label=1, threshold=0.5).lower_bound(np.eye(2)[y], y), 1)
    5.6
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from flowdro.privacy.mechanisms.base import DELTA

CONFIDENCE = 0.95

_THRESHOLDS = 32


@dataclass(frozen=True)
class Audit:
    """The test that says `label` where that adversary's score for it exceeds `threshold`."""

    adversary: str
    label: int
    threshold: float

    @classmethod
    def choose(cls, scores: Mapping[str, NDArray[np.floating]], y: NDArray[np.integer]) -> "Audit":
        """The most promising test, from each adversary's validation scores, shape (n, classes)."""
        bounds = {}
        for adversary, table in scores.items():
            for label in np.unique(y).tolist():
                score, present = table[:, label], y == label
                others = np.sort(score[~present])
                ranks = np.geomspace(1, len(others), _THRESHOLDS).round().astype(int)
                thresholds = others[-np.unique(ranks)]
                # Stricter limits keep a threshold that was merely lucky from being chosen.
                found = _bounds(score, present, thresholds, confidence=0.999)
                bounds[cls(adversary, label, float(thresholds[found.argmax()]))] = found.max()
        return max(bounds, key=bounds.__getitem__)

    def lower_bound(self, scores: NDArray[np.floating], y: NDArray[np.integer]) -> float:
        """ε is at least this, with `CONFIDENCE`, if these samples had no part in the choice."""
        present, thresholds = y == self.label, np.array([self.threshold])
        return max(float(_bounds(scores[:, self.label], present, thresholds, CONFIDENCE)[0]), 0.0)


def upper_limit(errors: ArrayLike, trials: int, confidence: float) -> NDArray[np.float64]:
    """Clopper and Pearson's one-sided upper limit on a rate."""
    errors = np.asarray(errors)
    limit = betaincinv(errors + 1, np.maximum(trials - errors, 1), confidence)
    return np.where(errors < trials, limit, 1.0)


def _bounds(
    score: NDArray[np.floating],
    present: NDArray[np.bool_],
    thresholds: NDArray[np.floating],
    confidence: float,
) -> NDArray[np.float64]:
    each = (1 + confidence) / 2  # Either limit may fail.
    alarms = score[:, None] > thresholds
    alpha = upper_limit(alarms[~present].sum(axis=0), int((~present).sum()), each)
    beta = upper_limit((~alarms[present]).sum(axis=0), int(present.sum()), each)
    return np.log(np.maximum(1 - DELTA - beta, 1e-12) / alpha)
