"""How DP-SGD draws its lots. The choice also fixes the sensitivity and the accountant."""

import math
from collections.abc import Callable
from typing import NamedTuple

import dp_accounting as dp
import numpy as np
from numpy.typing import NDArray

# Indices of shape (count, width), and a mask if they end in padding.
Lots = tuple[NDArray[np.int64], NDArray[np.bool_] | None]


class Sampling(NamedTuple):
    """One way to draw lots, with all that the privacy proof assumes about it.

    Attributes:
        event: One step as dp-accounting describes it, from n, the lot size and the noise.
        neighbours: When two data sets count as neighbours. `relation` says so to dp-accounting.
        sensitivity: How far a neighbour can move the sum of clipped gradients, in clipping norms.
        has_loss_distribution: Whether the tighter PLD accountant applies.
    """

    draw: Callable[[int, int, int, np.random.Generator], Lots]
    event: Callable[[int, int, dp.DpEvent], dp.DpEvent]
    neighbours: str
    relation: dp.NeighboringRelation
    sensitivity: float
    has_loss_distribution: bool


def fixed_lots(n: int, lot_size: int, count: int, rng: np.random.Generator) -> Lots:
    """Exactly `lot_size` distinct records, drawn afresh at every step."""
    if lot_size > n // 8:
        return np.stack([rng.choice(n, lot_size, replace=False) for _ in range(count)]), None
    # Redrawing the repeats favours no record over another, so all subsets are equally likely.
    lots = rng.integers(n, size=(count, lot_size), dtype=np.int32)
    while True:
        lots.sort(axis=1)
        repeated = lots[:, 1:] == lots[:, :-1]
        if not (repeats := np.count_nonzero(repeated)):
            return lots.astype(np.int64), None
        lots[:, 1:][repeated] = rng.integers(n, size=repeats)


def poisson_lots(n: int, lot_size: int, count: int, rng: np.random.Generator) -> Lots:
    """Each record joins each lot on its own, with probability lot_size / n."""
    # The gaps between members are geometric, so a lot costs its own size to draw and not n.
    block = (count, math.ceil(lot_size + 4 * math.sqrt(lot_size)))
    lots = rng.geometric(lot_size / n, block).cumsum(axis=1) - 1
    while (lots[:, -1] < n).any():
        further = lots[:, -1:] + rng.geometric(lot_size / n, block).cumsum(axis=1)
        lots = np.hstack([lots, further])
    lots = lots[:, : max(1, (lots < n).sum(axis=1).max())]
    return np.minimum(lots, n - 1), lots < n


SAMPLINGS = {
    "fixed": Sampling(
        fixed_lots,
        dp.SampledWithoutReplacementDpEvent,
        "one record replaced",
        dp.NeighboringRelation.REPLACE_ONE,
        sensitivity=2.0,
        has_loss_distribution=False,
    ),
    "poisson": Sampling(
        poisson_lots,
        lambda n, lot_size, noise: dp.PoissonSampledDpEvent(lot_size / n, noise),
        "one record added or removed",
        dp.NeighboringRelation.ADD_OR_REMOVE_ONE,
        sensitivity=1.0,
        has_loss_distribution=True,
    ),
}
