"""Turns the columns of a table into the features of a network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Scaled:
    """One feature: (value − centre) / scale, after clamping to `limits`. A missing value is 0."""

    name: str
    centre: float
    scale: float
    limits: tuple[float, float] | None = None

    def __call__(self, values: Tensor) -> Tensor:
        values = values if self.limits is None else values.clamp(*self.limits)
        return ((values[:, None] - self.centre) / self.scale).nan_to_num(0.0)


@dataclass(frozen=True)
class OneHot:
    """One feature for each of `categories`, from an index into them. Any other gives zeros."""

    name: str
    categories: list[str]

    def __call__(self, values: Tensor) -> Tensor:
        return (values[:, None] == torch.arange(len(self.categories))).to(values)


Feature = Scaled | OneHot


def encode(features: Sequence[Feature], rows: Tensor) -> Tensor:
    """The features of rows of shape (n, columns), side by side."""
    return torch.cat([f(column) for f, column in zip(features, rows.T, strict=True)], dim=1)
