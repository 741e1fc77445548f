"""The inner ascent of Wasserstein robust minimisation: each sample pays a price for distance."""

import math
from functools import partial

import torch
from torch import Tensor

from flowdro.transport.batched import choose, norm
from flowdro.transport.objectives import Objective
from flowdro.transport.target import Target


def wrm(
    target: Target, objective: Objective, x: Tensor, y: Tensor, price: float, *, steps: int
) -> Tensor:
    """The shift δ of each sample with the best value − price·‖δ‖² that the ascent visits.

    Plain ascent leaves confident samples where they are, since their loss is flat there. This one
    climbs the objective's ramp, which is not.
    """
    limits = target.domain.limits(x)
    shift = best = torch.zeros_like(x)
    best_profit = torch.full((len(x),), -math.inf, device=x.device)
    for index in range(steps):
        progress = index / steps
        height = partial(objective.ramp, y=y, progress=progress)
        output, gradient = target.slope(x, shift, height)
        profit = objective.value(output, y) - price * norm(shift).square()
        best = choose(profit > best_profit, shift, best)
        best_profit = torch.fmax(profit, best_profit)
        # A stationary point has δ = gradient / (2·price), so this is gradient ascent with a step
        # that suits any price.
        rate = 0.25 * (1 + math.cos(math.pi * progress))
        shift = limits.clamp(shift.lerp(gradient / (2 * price), rate))
    return best
