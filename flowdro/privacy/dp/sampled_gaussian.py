"""The one description of a DP-SGD run that the trainer and the accountant both read."""

from dataclasses import dataclass

import dp_accounting as dp
import numpy as np

from flowdro.base.checks import check_choice, check_positive
from flowdro.base.errors import InputError
from flowdro.privacy.dp.sampling import SAMPLINGS, Lots, Sampling


@dataclass(frozen=True)
class SampledGaussian:
    """`steps` noisy sums of clipped gradients, each over a lot drawn from `n` records.

    The sampler, the noise and the accounted event all come from here, so they cannot disagree.
    """

    n: int
    lot_size: int
    steps: int
    noise_multiplier: float
    sampling: str

    def __post_init__(self) -> None:
        check_choice("sampling", self.sampling, SAMPLINGS)
        check_counts(n=self.n, lot_size=self.lot_size, steps=self.steps)
        check_positive(noise_multiplier=self.noise_multiplier)
        if self.lot_size > self.n:
            raise InputError(
                f"lot_size is {self.lot_size}, but there are only {self.n} records. "
                f"Give a lot_size of at most {self.n}."
            )

    @property
    def scheme(self) -> Sampling:
        return SAMPLINGS[self.sampling]

    def draw(self, count: int, rng: np.random.Generator) -> Lots:
        return self.scheme.draw(self.n, self.lot_size, count, rng)

    def noise_std(self, clip: float) -> float:
        """The standard deviation of the noise on each coordinate of a lot's gradient sum."""
        return self.scheme.sensitivity * clip * self.noise_multiplier

    def event(self) -> dp.DpEvent:
        """The whole run, as dp-accounting describes it."""
        step = self.scheme.event(self.n, self.lot_size, dp.GaussianDpEvent(self.noise_multiplier))
        return dp.SelfComposedDpEvent(step, self.steps)


def steps_in(epochs: float, n: int, lot_size: int) -> int:
    """epochs · round(n / lot_size), and at least 1."""
    check_positive(epochs=epochs, n=n, lot_size=lot_size)
    return max(1, round(epochs * round(n / lot_size)))


def check_counts(**counts: int) -> None:
    """Refuse any count that is not a whole number of 1 or more."""
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise InputError(f"{name} is {value!r}; give a whole number of 1 or more.")
