"""Turns the cells of a table into the inputs and the labels of a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from flowdro.privacy.inputs.cells import category_key, codes, each_distinct, to_number


@dataclass(frozen=True)
class Scaled:
    """One feature: (value − centre) / scale, after clamping to `limits`. A missing value is 0."""

    name: str
    centre: float
    scale: float
    limits: tuple[float, float] | None = None

    @classmethod
    def between(cls, name: str, low: float, high: float) -> Self:
        """The feature that maps this range to [−1, 1]."""
        return cls(name, (low + high) / 2, (high - low) / 2, (low, high))

    def read(self, cells: Sequence[str], decimal: str | None) -> np.ndarray:
        """Each cell's number, or NaN."""
        return each_distinct(cells, lambda cell: to_number(cell, decimal))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values if self.limits is None else values.clip(*self.limits)
        return np.nan_to_num((values[:, None] - self.centre) / self.scale).astype(np.float32)


@dataclass(frozen=True)
class OneHot:
    """One feature for each of `categories`, from an index into them. Any other gives zeros."""

    name: str
    categories: list[str]

    def read(self, cells: Sequence[str], decimal: str | None) -> np.ndarray:
        """Each cell's index into the categories, or NaN."""
        return codes(cells, self.categories, category_key)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (values[:, None] == np.arange(len(self.categories))).astype(np.float32)


Feature = Scaled | OneHot


def stored_feature(stored: Mapping[str, Any]) -> Feature:
    """A column of preprocessing.json."""
    return OneHot(**stored) if "categories" in stored else Scaled(**stored)


def encode(features: Sequence[Feature], values: np.ndarray) -> np.ndarray:
    """The features of rows of shape (n, columns), side by side."""
    return np.hstack([feature(column) for feature, column in zip(features, values.T, strict=True)])
