"""Hyperparameter spaces, and their map to the unit cube in which the searches work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real as Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowdro.base.errors import InputError

Array = NDArray[np.float64]
Settings = dict[str, Any]


@dataclass(frozen=True)
class Real:
    """The numbers from `low` to `high`, searched evenly or, with `log`, evenly in the logarithm."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        ends = f"[{self.low!r}, {self.high!r}]"
        if not all(isinstance(end, Number) and math.isfinite(end) for end in (self.low, self.high)):
            raise InputError(f"the range {ends} needs two finite numbers.")
        if self.low > self.high:
            raise InputError(f"the range {ends} is reversed. Give the lower end first.")
        if self.low == self.high:
            raise InputError(f"the range {ends} is empty. Widen it, or give one fixed value.")
        if self.log and self.low <= 0:
            raise InputError(f"a log axis cannot reach 0, and the range is {ends}. Start above 0.")

    @property
    def size(self) -> float:
        """How many values there are."""
        return math.inf

    def values(self, unit: Array) -> list[Any]:
        """The values at these positions in [0, 1]."""
        return self._numbers(unit).tolist()

    def positions(self, values: Sequence[Any] | Array) -> Array:
        """Where in [0, 1] these values lie."""
        low, high = self._warp(np.array(self._edges))
        return (self._warp(np.asarray(values, dtype=float)) - low) / (high - low)

    def features(self, unit: Array) -> Array:
        """What a surrogate sees of the values at these positions, shape (n, columns)."""
        return self.positions(self._numbers(unit))[:, None]

    @property
    def _edges(self) -> tuple[float, float]:
        return self.low, self.high

    def _warp(self, numbers: Array) -> Array:
        return np.log(numbers) if self.log else numbers

    def _numbers(self, unit: Array) -> Array:
        low, high = self._warp(np.array(self._edges))
        warped = low + unit * (high - low)
        numbers = np.exp(warped) if self.log else warped
        return np.select([unit <= 0, unit >= 1], [self.low, self.high], numbers).clip(
            self.low, self.high
        )


@dataclass(frozen=True)
class Integer(Real):
    """The whole numbers from `low` to `high`, both included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low % 1 or self.high % 1:
            raise InputError(f"the range [{self.low}, {self.high}] needs two whole numbers.")

    @property
    def size(self) -> float:
        return self.high - self.low + 1

    def values(self, unit: Array) -> list[Any]:
        return self._numbers(unit).astype(int).tolist()

    @property
    def _edges(self) -> tuple[float, float]:
        # Without the half steps, the two ends would be drawn half as often as their neighbours.
        return self.low - 0.5, self.high + 0.5

    def _numbers(self, unit: Array) -> Array:
        return super()._numbers(unit).round()


@dataclass(frozen=True)
class Categorical:
    """A few unordered choices."""

    choices: Sequence[Any]

    def __post_init__(self) -> None:
        choices = [] if isinstance(self.choices, str) else list(self.choices)
        if not choices or any(choices.count(choice) > 1 for choice in choices):
            raise InputError(f"the choices are {self.choices!r}. List one or more, each once.")

    @property
    def size(self) -> float:
        return len(self.choices)

    def values(self, unit: Array) -> list[Any]:
        return [self.choices[index] for index in self._indices(unit)]

    def positions(self, values: Sequence[Any]) -> Array:
        return (np.array([self.choices.index(value) for value in values]) + 0.5) / self.size

    def features(self, unit: Array) -> Array:
        """One column for each choice, so that no two choices are nearer than any others."""
        return np.eye(len(self.choices))[self._indices(unit)]

    def _indices(self, unit: Array) -> NDArray[np.int64]:
        return (unit * self.size).astype(np.int64).clip(0, len(self.choices) - 1)


Axis = Real | Categorical


class SearchSpace:
    """Named axes. A point is a row in [0, 1]^d, and its settings are a dict of plain values."""

    def __init__(self, axes: Mapping[str, Axis]) -> None:
        if not axes:
            raise InputError("the search space is empty. Give at least one axis.")
        for name, axis in axes.items():
            if not isinstance(axis, Axis):
                raise InputError(
                    f"the axis {name!r} is {axis!r}. Give a Real, an Integer or a Categorical."
                )
        self.axes = dict(axes)
        self.size = math.prod(axis.size for axis in axes.values())

    def __len__(self) -> int:
        return len(self.axes)

    def settings(self, points: Array) -> list[Settings]:
        """The settings at points of shape (n, d)."""
        columns = [axis.values(u) for axis, u in zip(self.axes.values(), points.T, strict=True)]
        return [dict(zip(self.axes, row, strict=True)) for row in zip(*columns, strict=True)]

    def points(self, settings: Sequence[Settings]) -> Array:
        """The inverse of `settings`."""
        columns = [axis.positions([s[name] for s in settings]) for name, axis in self.axes.items()]
        return np.stack(columns, axis=1)

    def features(self, points: Array) -> Array:
        """The inputs of a surrogate. Points with the same settings have the same features."""
        return np.hstack([a.features(u) for a, u in zip(self.axes.values(), points.T, strict=True)])
