"""Turns the columns of a table into features, by rules that are either public or named as not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from flowdro.base.errors import InputError


@dataclass(frozen=True)
class Scaled:
    """One feature: (value − centre) / scale, with the value first clamped to `limits`, if any."""

    name: str
    centre: float
    scale: float
    limits: tuple[float, float] | None = None

    def __call__(self, values: Tensor, coded: Sequence[str] | None) -> Tensor:
        if coded is not None:
            raise InputError(
                f"the schema gives a range for {self.name!r}, and the column holds text such as "
                f"{coded[0]!r}. List its categories instead."
            )
        values = values if self.limits is None else values.clamp(*self.limits)
        return (values[:, None] - self.centre) / self.scale


@dataclass(frozen=True)
class OneHot:
    """One feature for each of `categories`. Any other value gives zeros."""

    name: str
    categories: list[str]

    def __call__(self, values: Tensor, coded: Sequence[str] | None) -> Tensor:
        """`values` are indices into `coded`, the categories that the reader found."""
        rows = [[found == category for category in self.categories] for found in coded or ()]
        return torch.tensor(rows).to(values)[values.long()]


Feature = Scaled | OneHot


def parse_features(columns: object) -> list[Feature]:
    """The `columns` of a public schema: for each name `{low, high}`, or a list of categories."""
    if not isinstance(columns, Mapping) or not columns:
        raise InputError("the schema needs `columns`, with a range or categories for each name.")
    return [_feature(str(name), written) for name, written in columns.items()]


def _feature(name: str, written: object) -> Feature:
    if isinstance(written, list) and written:
        return OneHot(name, [str(category) for category in written])
    try:
        if isinstance(written, Mapping) and written.keys() == {"low", "high"}:
            low, high = float(written["low"]), float(written["high"])
            if -math.inf < low < high < math.inf:
                return Scaled(name, (low + high) / 2, (high - low) / 2, (low, high))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"the schema describes {name!r} as {written!r}. Give {{low: …, high: …}} with low below "
        "high, or a list of categories."
    )
