"""Whom ε protects: each row, or each person with all of their rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Units:
    """The units of privacy, and the rows that each has.

    Lots are drawn of units. A unit contributes the mean over its rows, so whatever bounds one
    row's contribution bounds a person's too, however many rows that person has.

    Attributes:
        count: Their number, which is public. A unit may have no row that is used.
        owners: Each row's unit, or −1 if the row is not used.

    Example:
        >>> Units(2, np.array([0, 1, 0, -1])).weights
        array([0.5, 1. , 0.5, 0. ])
    """

    count: int
    owners: np.ndarray

    @classmethod
    def of(cls, usable: np.ndarray, people: np.ndarray | None = None) -> Self:
        """Each row on its own, or else by `people`, who are numbered from 0."""
        owners = np.arange(len(usable)) if people is None else people
        return cls(int(owners.max()) + 1, np.where(usable, owners, -1))

    def only(self, chosen: np.ndarray) -> "Units":
        """The same units, of which those that are not `chosen` have no rows."""
        return Units(self.count, np.where(chosen[self.owners], self.owners, -1))

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows that are used, in the order of their units."""
        used = np.flatnonzero(self.owners >= 0)
        return used[self.owners[used].argsort(kind="stable")]

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's share of its unit."""
        weights = np.zeros(len(self.owners))
        weights[self.rows] = 1 / self._sizes[self.owners[self.rows]]
        return weights

    def rows_of(self, lots: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of lots of units, and their weights. Both end in padding, whose weight is 0."""
        sizes = self._sizes[lots] * present
        counts, widths = sizes.ravel(), sizes.sum(axis=1)
        skipped = np.repeat(self._starts[lots].ravel() - (counts.cumsum() - counts), counts)
        members = self.rows[skipped + np.arange(len(skipped))]
        filled = np.arange(max(widths.max(), 1)) < widths[:, None]
        rows, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
        rows[filled], weights[filled] = members, self.weights[members]
        return rows, weights

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.owners[self.rows], minlength=self.count)

    @cached_property
    def _starts(self) -> np.ndarray:
        return self._sizes.cumsum() - self._sizes
