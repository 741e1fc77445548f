"""Rows on which the metric takes a given value."""

import numpy as np
from scipy.optimize import brentq
from scipy.stats import rankdata

from flowdro.ambiguity.population import Population

_MOST_STEPS, _LEAST_ROWS = 200, 5000


def counts_for(population: Population, value: float) -> np.ndarray:
    """How often to repeat each row so that the metric is `value`, or as near as it can come.

    Weight flows steadily towards the rows on which the model does worse, or better. The counts are
    whole numbers, so that a plain table of the rows gives the same figure.
    """
    metric = population.evaluator.metric

    def excess(log_weights: np.ndarray) -> float:
        return metric.harm(population.value(np.exp(log_weights - log_weights.max())) - value)

    def along(part: float, start: np.ndarray, step: np.ndarray) -> float:
        return excess(start + part * step)

    log_weights = np.zeros(len(population))
    side = -np.sign(excess(log_weights))
    for _ in range(_MOST_STEPS):
        harms = population.harmfulness(np.exp(log_weights - log_weights.max()))
        step = side * rankdata(harms.round(9)) / len(harms)
        if not np.ptp(step) or np.isnan(excess(log_weights + step)):
            break
        if side * excess(log_weights + step) >= 0:
            log_weights += step * brentq(along, 0, 1, args=(log_weights, step))
            break
        log_weights += step
    weights = np.exp(log_weights - log_weights.max())
    if population.shift.weights is not None:
        weights *= population.shift.weights.numpy()
    return _rounded(weights, np.argsort(population.harmfulness(), kind="stable"))


def _rounded(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Systematic resampling. Neighbours in `order` pass their rounding errors on to each other."""
    total = max(len(weights), _LEAST_ROWS)
    counts = np.empty(len(weights))
    counts[order] = np.diff(np.round(weights[order].cumsum() * total / weights.sum()), prepend=0)
    return counts
