"""The cost of several Gaussian mechanisms together, by their privacy loss distributions (PLD).

References:
    Doroshenko et al. (2022), Connect the Dots, https://arxiv.org/abs/2207.04380

Example:
    >>> four, one = [Noised("a sum", 1, 2.0, 4)], [Noised("a sum", 1, 1.0, 1)]
    >>> round(epsilon_of(four, 1e-5, 1e-3), 2), round(epsilon_of(one, 1e-5, 1e-3), 2)
    (4.38, 4.38)
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import dp_accounting as dp
import numpy as np
from dp_accounting.pld import privacy_loss_distribution

from flowdro.privacy.dp.group_losses import group_step
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian

GROUP_SIZES = (2, 5, 10)


class Noised(NamedTuple):
    """`repeats` sums with Gaussian noise, each over a Poisson sample of the units.

    Attributes:
        rate: The chance that a unit is in one sum.
        noise: The standard deviation of the noise, over the most that one unit adds to a sum.
    """

    purpose: str
    rate: float
    noise: float
    repeats: int

    @classmethod
    def of(cls, purpose: str, run: SampledGaussian, runs: int = 1) -> "Noised":
        """So many runs of DP-SGD with Poisson lots."""
        return cls(purpose, run.lot_size / run.n, run.noise_multiplier, runs * run.steps)


def grid_for(epsilon: float, steps: int) -> float:
    """A grid of privacy losses, well below one step's, which adds under a thousandth to this ε."""
    return float(f"{0.01 * epsilon / steps**0.5:.0e}")


def epsilon_of(mechanisms: Sequence[Noised], delta: float, grid: float) -> float:
    """ε of all the mechanisms, when one unit is added or removed."""
    return _epsilon([_losses(each, grid) for each in mechanisms], delta)


def group_epsilon(
    trained_on: Sequence[Noised], held_out: Sequence[Noised], delta: float, grid: float, size: int
) -> float:
    """ε when `size` units are added or removed together, which may be far above size·ε.

    Each unit is read by the mechanisms of only one of the two lists. However the group is divided
    between them, one of three divisions has at least as many on both sides.
    """
    half = size // 2
    divisions = [(size, 0), (size - 1, half), (size - half - 1, size)] if held_out else [(size, 0)]

    def cost(division: tuple[int, int]) -> float:
        sides = zip((trained_on, held_out), division, strict=True)
        parts = [(each, units) for side, units in sides for each in side if units]
        return _epsilon([_group_losses(each, 2 * size * grid, k) for each, k in parts], delta)

    return max(map(cost, divisions))


def replacement_epsilon(mechanisms: Sequence[Noised], delta: float, grid: float) -> float:
    """ε when one unit is replaced by another, so that their number stays."""
    relation = dp.NeighboringRelation.REPLACE_ONE
    return _epsilon([_losses(each, 2 * grid, relation) for each in mechanisms], delta)


@functools.lru_cache(maxsize=16)
def _losses(
    mechanism: Noised, grid: float, relation: Any = dp.NeighboringRelation.ADD_OR_REMOVE_ONE
) -> Any:
    step = privacy_loss_distribution.from_gaussian_mechanism(
        mechanism.noise,
        sampling_prob=mechanism.rate,
        value_discretization_interval=grid,
        neighboring_relation=relation,
    )
    return step.self_compose(mechanism.repeats)


def _group_losses(mechanism: Noised, grid: float, size: int) -> Any:
    if mechanism.rate == 1 or size == 1:
        return _losses(mechanism._replace(noise=mechanism.noise / size), grid)
    step = group_step(mechanism.noise, mechanism.rate, size, grid)
    return step.self_compose(mechanism.repeats)


def _epsilon(distributions: Sequence[Any], delta: float) -> float:
    composed = functools.reduce(lambda first, second: first.compose(second), distributions)
    with np.errstate(over="ignore"):
        return float(composed.get_epsilon_for_delta(delta))
