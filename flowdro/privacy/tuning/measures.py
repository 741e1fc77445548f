"""A model's error from one histogram, to which each row adds at most 1, and its interval.

A histogram has a row for each class. The first half of its columns count wrong predictions, and
the second half right ones. So one noised histogram gives any of the metrics, and each recall.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The AUC counts logits in bins of this width, so many on each side of 0.
_BIN_WIDTH, _BINS = 0.25, 24
_Z = 1.959964


class Measure(NamedTuple):
    """A metric.

    Attributes:
        name: What its error is called.
        histogram: Of the outputs, the labels and the rows' weights.
        error: From the histogram, between 0 and 1 but for noise.
        by_class: Whether it divides by each class's count, and not only by their sum.
    """

    name: str
    histogram: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    error: Callable[[np.ndarray], float]
    by_class: bool = False


def wrong_and_right(histogram: np.ndarray) -> np.ndarray:
    """For each class, the counts of its wrong and its right predictions."""
    return histogram.reshape(len(histogram), 2, -1).sum(axis=2)


def estimate(measure: Measure, noised: np.ndarray, std: float) -> tuple[float, list[float]]:
    """The error, and its 95% interval, which allows for the sample and for the noise.

    By the delta method, each cell's count has the variance of a Poisson count plus std². The
    first is an upper bound where a person's rows share one unit of weight.

    Example:
        >>> error, interval = estimate(MEASURES["accuracy"], np.array([[200.0, 800.0]]), std=3)
        >>> error, [round(end, 3) for end in interval]
        (0.2, [0.175, 0.225])
    """
    counts = noised.sum(axis=1) if measure.by_class else noised.sum(keepdims=True)
    error = measure.error(noised)
    if counts.min() < 4 * std * (noised.size / counts.size) ** 0.5 + 4:
        # A ratio whose denominator may be noise alone says nothing.
        return _within_0_and_1(error), [0.0, 1.0]
    variance = 0.0
    for cell in np.ndindex(noised.shape):
        nudged = noised.copy()
        nudged[cell] += 1e-3
        slope = (measure.error(nudged) - error) / 1e-3
        # One more than was seen, or a cell that happens to be empty would count as certain.
        variance += slope**2 * (max(float(noised[cell]), 0) + 1 + std**2)
    reach = _Z * variance**0.5
    return _within_0_and_1(error), [_within_0_and_1(error - reach), _within_0_and_1(error + reach)]


def _decisions(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    histogram = np.zeros((logits.shape[1], 2))
    np.add.at(histogram, (y, (logits.argmax(axis=1) == y).astype(int)), weights)
    return histogram


def _margins(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By how far the logit of a row's own class exceeds that of the other."""
    margins = (logits[:, 1] - logits[:, 0]) * (2 * y - 1)
    bins = np.floor(margins / _BIN_WIDTH).clip(-_BINS, _BINS - 1).astype(int) + _BINS
    histogram = np.zeros((2, 2 * _BINS))
    np.add.at(histogram, (y, bins), weights)
    return histogram


def _distances(outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A prediction counts as wrong by its distance from the label, as a share of the range.

    The second row is that of the labels which lay outside the range.
    """
    wrong = np.abs(outputs[:, 0].clip(-1, 1) - y.clip(-1, 1)) / 2
    parts = [weights * (np.abs(y) <= 1), weights * (np.abs(y) > 1)]
    return np.array([[part @ wrong, part @ (1 - wrong)] for part in parts])


def _error_rate(histogram: np.ndarray) -> float:
    return float(histogram[:, 0].sum() / max(histogram.sum(), 1))


def _balanced_error(histogram: np.ndarray) -> float:
    return float(np.mean(histogram[:, 0] / histogram.sum(axis=1).clip(min=1)))


def _auc_error(histogram: np.ndarray) -> float:
    negatives, positives = histogram[0, ::-1], histogram[1]
    below = negatives.cumsum() - negatives / 2
    return float(1 - positives @ below / (max(negatives.sum(), 1) * max(positives.sum(), 1)))


def _within_0_and_1(value: float) -> float:
    return float(min(max(value, 0.0), 1.0))


MEASURES = {
    "accuracy": Measure("error rate", _decisions, _error_rate),
    "balanced_accuracy": Measure("balanced error", _decisions, _balanced_error, by_class=True),
    "auc": Measure("1 − AUC", _margins, _auc_error, by_class=True),
    "mae": Measure("mean absolute error", _distances, _error_rate),
}
