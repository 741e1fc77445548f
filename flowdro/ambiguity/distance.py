"""The W₂ distance between the populations behind two samples.

Two samples of one population lie far apart in W₂, so that distance alone would say little. W₂² is
the squared distance between the means plus W₂² of the centred data. The second part is taken as the
greater of two lower bounds: the sum over single features, which uses all rows, and an exact
matching of small subsets, which also sees how features go together. Each part counts only by what
it exceeds among random halves of the pooled rows, and only if it exceeds all of those.

Example:
    >>> data = np.random.default_rng(0).normal(size=(2, 4000, 2))
    >>> round(estimate_shift(data[0], data[1] + [0.3, 0.4]).distance, 1)
    0.5
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import euclidean_distances

_SHUFFLES, _MATCHED, _MATCHINGS = 100, 400, 40
_MOST_VALUES = 1 << 19


class Shift(NamedTuple):
    """An estimate that errs low, and the distance that halves of one population reach by chance."""

    distance: float
    noise: float


def estimate_shift(first: np.ndarray, second: np.ndarray) -> Shift:
    """From two arrays with a row for each sample, in standard units."""
    rng, most = np.random.default_rng(0), max(_MOST_VALUES // first.shape[1], _MATCHED)
    first, second = (rng.permutation(rows)[:most] for rows in (first, second))
    centred = [rows - rows.mean(axis=0) for rows in (first, second)]
    pooled = np.vstack(centred)

    def by_chance(statistic: Callable[..., float], count: int) -> np.ndarray:
        halves = (np.split(rng.permutation(pooled), [len(first)]) for _ in range(count))
        return np.array([statistic(*pair) for pair in halves])

    def matching(a: np.ndarray, b: np.ndarray) -> float:
        a, b = (rows[rng.choice(len(rows), size, replace=False)] for rows in (a, b))
        costs = euclidean_distances(a - a.mean(axis=0), b - b.mean(axis=0), squared=True)
        return costs[linear_sum_assignment(costs)].mean()

    parts, noise = [], 0.0
    for statistic, pair in ((_between_means, (first, second)), (_by_feature, centred)):
        null, found = by_chance(statistic, _SHUFFLES), statistic(*pair)
        parts.append((found - null.mean()) * (found > null.max()))
        noise += null.max()
    size = min(_MATCHED, len(first), len(second))
    null, repeats = by_chance(matching, _MATCHINGS), min(len(first), len(second), 8 * size) // size
    excess = np.mean([matching(*centred) for _ in range(repeats)]) - null.mean()
    jointly = excess * (excess > 4 * null.std() * math.sqrt(1 / repeats + 1 / _MATCHINGS))
    return Shift(math.sqrt(parts[0] + max(parts[1], jointly)), math.sqrt(noise))


def _between_means(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.square(a.mean(axis=0) - b.mean(axis=0)).sum())


def _by_feature(a: np.ndarray, b: np.ndarray) -> float:
    """The sum of each centred feature's own W₂², which its quantiles give."""
    levels = (np.arange(count := max(len(a), len(b))) + 0.5) / count
    a, b = (np.sort(rows.T)[:, (levels * len(rows)).astype(int)] for rows in (a, b))
    return float((a - b).var(axis=1).sum())
