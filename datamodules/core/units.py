"""Each numeric column's mean, and the unit in which its moves are counted."""

from dataclasses import replace

import numpy as np

from flowdro.datamodules.core.origins import extremes, find_origin
from flowdro.datamodules.core.schema import Column

# The bulk of a column lacks this share of its values at each end, and at least two.
_TAIL = 0.01
# An outlier lies beyond the bulk by this many times its width: 16 σ from a normal law's mean.
_FENCE = 3
_FEWEST_ROWS = 20


def with_origins(columns: list[Column], values: np.ndarray) -> list[Column]:
    """The columns, of which those that lie far from zero in `values` have an origin."""
    return [
        replace(column, origin=find_origin(low, high))
        for column, low, high in zip(columns, *extremes([values]), strict=True)
    ]


def with_units(columns: list[Column], values: np.ndarray, *, robust: bool) -> list[Column]:
    """The columns with the mean and standard deviation of `values`. Constant ones are frozen.

    Args:
        robust: Whether to leave out `outliers`, of which two could widen a unit tenfold.
    """
    measured = []
    for column, own in zip(columns, values.T, strict=True):
        own = own[~np.isnan(own)]
        is_far = outliers(own) if robust and column.categories is None else np.zeros(len(own), bool)
        kept = own[~is_far] - column.origin
        mean = column.origin + (float(kept.mean()) if len(kept) else 0.0)
        # A spread that float32 cannot hold is none to the solvers.
        if len(kept) and np.ptp(kept.astype(np.float32)) > 0:
            column = replace(column, mean=mean, std=float(kept.std()), outliers=int(is_far.sum()))
        elif column.frozen:
            column = replace(column, mean=mean)
        else:
            column = replace(column, mean=mean, frozen=True, assumed=["constant"])
        measured.append(column)
    return measured


def outliers(values: np.ndarray) -> np.ndarray:
    """Which values lie far beyond all but a few of the others.

    Example:
        >>> values = np.array([*range(100), 99_999.0])
        >>> values[outliers(values)]
        array([99999.])
    """
    if len(values) < _FEWEST_ROWS:
        return np.zeros(len(values), bool)
    tail = max(int(_TAIL * len(values)), 2)
    ranks = [tail, len(values) - 1 - tail]
    low, high = np.partition(values, ranks)[ranks]
    # In a column that is nearly always the same, such as a rare flag, the rest is all the spread.
    fence = _FENCE * (high - low) if high > low else np.inf
    return (values < low - fence) | (values > high + fence)
