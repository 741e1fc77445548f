"""The one form into which the trees of each library are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass
class Split:
    """A value goes left if, in float64, it is at most `threshold`; or if it is in `categories`."""

    feature: int
    threshold: float
    missing_left: bool
    left: "Node"
    right: "Node"
    categories: frozenset[int] | None = None

    def goes_left(self, values: np.ndarray) -> np.ndarray:
        if self.categories is None:
            known = values <= self.threshold
        else:
            known = np.isin(np.trunc(values), [*self.categories])
        return np.where(np.isnan(values), self.missing_left, known)


# A leaf is its score for each class.
Node = Split | np.ndarray


@dataclass
class Ensemble:
    """Trees whose scores add up, but for a constant, to those that `scores` gives.

    Attributes:
        scores: The library's own raw scores, for rows as the model is given them.
        features: From such rows to the values that the splits see, with NaN for a missing one.
        sparse_is_missing: Whether an entry that a sparse matrix leaves out counts as missing.
    """

    trees: list[Node]
    scores: Callable[[Any], Any]
    features: Callable[[Any], np.ndarray]
    sparse_is_missing: bool = False

    def splits(self) -> Iterator[Split]:
        pending = [*self.trees]
        while pending:
            node = pending.pop()
            if isinstance(node, Split):
                pending += [node.left, node.right]
                yield node


def as_numbers(rows: Any, codes: Mapping[int, np.ndarray] | None = None) -> np.ndarray:
    """A frame, an array or a sparse matrix in float64, with `codes` for the columns at its keys."""
    if sparse.issparse(rows):
        return rows.toarray().astype(np.float64)
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(rows, dtype=np.float64)
    rows = rows.copy(deep=False)
    for place, values in (codes or {}).items():
        rows.isetitem(place, values)
    return rows.to_numpy(np.float64, na_value=np.nan)


def category_places(rows: Any) -> list[int]:
    """The places of the columns of pandas' type `category`."""
    types: Sequence[Any] = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    return [place for place, dtype in enumerate(types) if isinstance(dtype, pd.CategoricalDtype)]


def class_unit(index: int, count: int) -> np.ndarray:
    """Where one of a round's `count` trees adds its value. A single tree's is for class 1."""
    return np.eye(count)[index] if count > 1 else np.array([0.0, 1.0])


def last_below_in_float32(first_right: Any) -> np.ndarray:
    """The greatest float64 that is rounded to a float32 below `first_right`.

    Example:
        >>> last_below_in_float32([2**24 + 2, 2**24 + 4]).tolist()
        [16777217.0, 16777218.999999996]
    """
    with np.errstate(over="ignore"):
        right = np.asarray(first_right, dtype=np.float32)
        middle = (np.nextafter(right, np.float32(-np.inf)).astype(np.float64) + right) / 2
        return np.where(middle.astype(np.float32) < right, middle, np.nextafter(middle, -np.inf))
