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


def runs_away(target: Target, objective: Objective, x: Tensor, y: Tensor, price: float) -> bool:
    """Whether gain − price·‖δ‖² has no maximum for some sample, as when h·λmax ≥ 1.

    Near a maximum, ascent settles. Without one, it is still gaining distance and profit after
    hundreds of steps, at least at a constant speed.
    """
    limits, height = target.domain.limits(x), partial(objective.gain, y=y, sharpness=1)
    shift, lengths, profits = torch.zeros_like(x), [], []
    for _ in range(600):
        output, gradient = target.slope(x, shift, height)
        profits.append(height(output) - price * norm(shift).square())
        shift = limits.clamp(shift.lerp(gradient / (2 * price), 0.5))
        lengths.append(norm(shift))
        if lengths[-1].max() > 1e6 * lengths[0].max():
            break
    half = len(lengths) // 2
    growing = (lengths[-1] > 1.8 * lengths[half]) & (lengths[-1] > 100 * lengths[0])
    return bool((growing & (profits[-1] > profits[half])).any())
