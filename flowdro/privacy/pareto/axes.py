"""The search space as YAML and flags give it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from flowdro.base.errors import InputError
from flowdro.privacy.pareto.space import Axis, Categorical, Integer, Real, Settings

_WHOLE = ("lot_size", "bound", "hidden")
_POSITIVE = (
    *("epochs", "lot_size", "learning_rate", "clip", "noise_multiplier"),
    *("noise", "bound", "radius"),
)


@dataclass
class SpaceConfig:
    """Each is a range such as "{low: 1, high: 64, log: true}", a list of choices, or one value.

    Attributes:
        epochs: Passes over the data. `integer: true` in a range keeps to whole numbers.
        lot_size: The records in a step, or with Poisson lots their expected number.
        learning_rate: The step size.
        clip: The largest norm of one record's gradient.
        noise_multiplier: σ: the noise, in units of the sensitivity.
        optimizer: sgd or adam.
        hidden: The built-in network's hidden width. One choice of two layers is [[128, 64]].
        noise: The sparse vector technique's b.
        bound: The sparse vector technique's C.
        radius: The W2 distance by which dpm-minmax moves the data.
        custom: Further axes by name: arguments of your own model or of your own oracles, or the
            `minmax` keys of flowdro privatize.
    """

    epochs: Any = None
    lot_size: Any = None
    learning_rate: Any = None
    clip: Any = None
    noise_multiplier: Any = None
    optimizer: Any = None
    hidden: Any = None
    noise: Any = None
    bound: Any = None
    radius: Any = None
    custom: dict[str, Any] = field(default_factory=dict)

    def given(self) -> list[str]:
        """The keys that are set."""
        return [name for name, written in vars(self).items() if written not in (None, {})]

    def axes(self) -> dict[str, Axis]:
        """The axes that are set. One value is an axis with one choice."""
        named = {name: vars(self)[name] for name in self.given() if name != "custom"}
        axes = {name: parse_axis(name, written) for name, written in named.items()}
        for name, written in self.custom.items():
            if name in named:
                raise InputError(f"both space.{name} and space.custom.{name} are set. Keep one.")
            axes[str(name)] = parse_axis(f"custom.{name}", written)
        return axes


def parse_axis(name: str, written: object) -> Axis:
    """An axis from `{low, high, log, integer}`, a list of choices, or one value."""
    try:
        if isinstance(written, Mapping):
            axis: Axis = _range(written, whole=name in _WHOLE)
        else:
            choices = written if isinstance(written, list) else [written]
            axis = Categorical([_number(choice) for choice in choices])
        for value in _extremes(axis) if name in _POSITIVE else ():
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise InputError(
                    f"{value!r} is no number above 0. Give one, a list of them, or a range "
                    "such as {low: 1, high: 4}."
                )
    except InputError as error:
        raise InputError(f"space.{name}: {error}") from None
    return axis


def corners(axes: Mapping[str, Axis]) -> Iterator[Settings]:
    """Settings that between them hold both ends of every range, and every choice."""
    extremes = {name: _extremes(axis) for name, axis in axes.items()}
    for index in range(max(map(len, extremes.values()), default=0)):
        yield {name: values[index % len(values)] for name, values in extremes.items()}


def _extremes(axis: Axis) -> list[Any]:
    if isinstance(axis, Categorical):
        return list(axis.choices)
    return [int(end) if isinstance(axis, Integer) else end for end in (axis.low, axis.high)]


def _range(written: Mapping[str, Any], whole: bool) -> Real:
    if not {"low", "high"} <= written.keys() <= {"low", "high", "log", "integer"}:
        raise InputError(
            f"found the keys {list(written)}. Give low and high, and perhaps log and integer."
        )
    for switch in ("log", "integer"):
        if not isinstance(written.get(switch, False), bool):
            raise InputError(f"{switch} is {written[switch]!r}. Give true or false.")
    kind = Integer if whole or written.get("integer") else Real
    low, high = written["low"], written["high"]
    with suppress(ValueError):
        low, high = (float(end) if isinstance(end, str) else end for end in (low, high))
    return kind(low, high, written.get("log", False))


def _number(value: Any) -> Any:
    """YAML reads 1e-3 as text, and only 1.0e-3 as a number."""
    if isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError):
            return float(value)
    return value
