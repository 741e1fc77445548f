"""Linear functions on a ball within a box. Any multiplier gives a bound, so none need be exact."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


def least_value(slopes: Tensor, low: Tensor, high: Tensor, radii: Tensor) -> Tensor:
    """A lower bound on ⟨slopes, δ⟩ over ‖δ‖ ≤ radius and low ≤ δ ≤ high, along the last axis.

    It is Σ min (aδ + μδ²/2) − μr²/2, at a μ that a few rounds bring near the best.
    """
    with torch.no_grad():
        room, pull = torch.where(slopes > 0, -low, high), slopes.abs()
        pull = pull * (room > 0)
        length = radii / pull.norm(dim=-1).clamp(min=1e-150)
        for _ in range(2 if room.isfinite().any() else 0):
            spent = torch.minimum(length[..., None] * pull, room).norm(dim=-1)
            length = length * (radii / spent.clamp(min=1e-150)).clamp(1, 1e3) ** 1.5
        step = torch.minimum(length[..., None] * pull, room) * -slopes.sign()
        slack = (step.square().sum(dim=-1) - radii**2) / (2 * length).clamp(min=1e-300)
    return (slopes * step).sum(dim=-1) + slack


class Crossing(NamedTuple):
    """A lower bound on a `distance`, and the δ just `before` and `after` the function's zero."""

    distance: Tensor
    before: Tensor
    after: Tensor


def nearest_crossing(
    values: Tensor, slopes: Tensor, low: Tensor, high: Tensor, steps: Tensor | None = None
) -> Crossing:
    """The least ‖δ‖ in the box for which values + ⟨slopes, δ⟩ ≤ 0, from below, by its dual.

    Args:
        steps: For each coordinate, the unit of which δ and the box are whole multiples, or 0.
    """

    def minimiser(weight: Tensor) -> tuple[Tensor, Tensor]:
        delta = (-weight[..., None] * slopes).clamp(low, high)
        if steps is not None:
            delta = torch.where(steps > 0, (delta / steps).round() * steps, delta)
        return delta, values + (slopes * delta).sum(dim=-1)

    below, above = torch.full_like(values, -70), torch.full_like(values, 70)
    for _ in range(40):
        middle = (below + above) / 2
        crossed = minimiser(middle.exp())[1] <= 0
        below, above = below.where(crossed, middle), middle.where(crossed, above)
    (before, left), (after, final) = minimiser(below.exp()), minimiser(above.exp())
    # Before the crossing both terms of the dual are positive, so nothing cancels.
    bound = before.square().sum(dim=-1) + 2 * below.exp() * left
    distance = (bound * (1 - 1e-9)).clamp(min=0).sqrt()
    return Crossing(distance.where(final <= 0, math.inf), before, after)
