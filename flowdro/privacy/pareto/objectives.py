"""What a search minimises."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from flowdro.base.checks import check_choice
from flowdro.base.errors import InputError
from flowdro.privacy.pareto.space import Array

# A value of exactly 0 or 1 is an outlier that would flatten a surrogate, so it is moved inside.
_TRANSFORMS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "linear": (np.asarray, np.asarray),
    "log": (lambda value: np.log(np.maximum(value, 1e-6)), np.exp),
    "logit": (lambda value: logit(np.clip(value, 1e-3, 1 - 1e-3)), expit),
}
_DOMAINS = {"linear": (-math.inf, math.inf), "log": (0, math.inf), "logit": (0, 1)}


@dataclass(frozen=True)
class Objective:
    """A quantity to minimise.

    Attributes:
        name: Its column in the table of trials.
        reference: The worst value of interest: its coordinate of the anti-ideal point.
        transform: The scale on which surrogates model it: `linear`, `log` for positive values or
            `logit` for rates. The searches also measure a `log` objective's hypervolume in log₁₀.
        floor: On that log axis, values below the floor earn nothing more.
    """

    name: str
    reference: float
    transform: str = "linear"
    floor: float = 0.01

    def __post_init__(self) -> None:
        check_choice("transform", self.transform, _TRANSFORMS)
        if self.transform == "log" and not self.floor > 0:
            raise InputError(f"the floor of {self.name} is {self.floor}; give a number above 0.")
        least = self.floor if self.transform == "log" else _DOMAINS[self.transform][0]
        if not least < self.reference < math.inf:
            raise InputError(
                f"the reference of {self.name} is {self.reference}; give a finite number "
                f"above {least}: the worst value that is still of interest."
            )

    @property
    def least(self) -> float:
        """Where its hypervolume axis begins."""
        return math.log10(self.floor) if self.transform == "log" else _DOMAINS[self.transform][0]

    def fault(self, value: float) -> str | None:
        """Why a trial with this value cannot be used, if it cannot."""
        low, high = _DOMAINS[self.transform]
        if not math.isfinite(value):
            return f"{self.name} is {value}"
        return None if low <= value <= high else f"{self.name} is {value}, outside [{low}, {high}]"

    def to_latent(self, values: Array) -> Array:
        """Values on the scale of a surrogate."""
        return _TRANSFORMS[self.transform][0](values)

    def from_latent(self, latent: Array) -> Array:
        return _TRANSFORMS[self.transform][1](latent)

    def to_axis(self, values: Array) -> Array:
        """Values on the axis along which the searches measure hypervolume."""
        return np.log10(np.maximum(values, self.floor)) if self.transform == "log" else values


def on_axes(objectives: Sequence[Objective], values: Array) -> Array:
    """`Objective.to_axis` for each column of `values`, shape (..., objectives)."""
    return np.stack([o.to_axis(values[..., i]) for i, o in enumerate(objectives)], axis=-1)


def privacy_and_error(epsilon: float = 10.0, error: float = 1.0) -> list[Objective]:
    """The objectives of DPareto, with this anti-ideal point."""
    return [Objective("epsilon", epsilon, "log"), Objective("error", error, "logit")]
