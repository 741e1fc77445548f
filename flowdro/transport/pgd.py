"""Projected gradient ascent: each sample climbs within a ball of its own."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from flowdro.transport.batched import choose, norm, spread, unit
from flowdro.transport.domain import Limits
from flowdro.transport.losses import ClassLoss, Height
from flowdro.transport.objectives import Objective
from flowdro.transport.target import Target

# (shift, gradient, radius of each sample, step length in radii, limits) -> the next shift
Step = Callable[[Tensor, Tensor, Tensor, float, Limits], Tensor]

_OPENINGS = 5


def l2_step(
    shift: Tensor, gradient: Tensor, radius: Tensor, length: float, limits: Limits
) -> Tensor:
    """A step along the gradient, then back into the Euclidean ball.

    Coordinates that press against a bound are left out, or they would use up most of the step.
    """
    direction = unit(limits.free(shift, gradient))
    shift = limits.clamp(shift + spread(length * radius, shift) * direction)
    return shift * spread((radius / norm(shift).clamp(min=1e-30)).clamp(max=1), shift)


def linf_step(
    shift: Tensor, gradient: Tensor, radius: Tensor, length: float, limits: Limits
) -> Tensor:
    """A step along the gradient's signs, then back into the cube."""
    reach = spread(radius, shift)
    return limits.clamp((shift + length * reach * gradient.sign()).clamp(-reach, reach))


def pgd(
    target: Target,
    objective: Objective,
    x: Tensor,
    y: Tensor,
    radius: Tensor,
    *,
    steps: int,
    step: Step = l2_step,
    start: Tensor | None = None,
    stride: float = 2.0,
) -> tuple[Tensor, Tensor]:
    """The best shift that `steps` steps find for each sample, and its score.

    Steps begin a diameter long, to cross the ball in one, and decay along a cosine. They climb the
    objective's score, which does not saturate as cross-entropy does on confident samples. The
    nearest wrong class is often not the likeliest one, so a search from zero first gives a tenth
    of its steps to each of the likeliest few, and goes on from the best.

    Args:
        radius: The size of each sample's ball, shape (n,).
        start: A shift within the ball to begin from; zero by default.
        stride: The first step's length, in radii.
    """
    limits, score = target.domain.limits(x), partial(objective.score, y=y)
    best = torch.zeros_like(x) if start is None else start
    best_score = torch.full_like(radius, -math.inf)

    def keep(shift: Tensor, output: Tensor) -> None:
        nonlocal best, best_score
        found = score(output)
        best, best_score = choose(found > best_score, shift, best), torch.fmax(found, best_score)

    def ascend(shift: Tensor, height: Height, steps: int, stride: float) -> None:
        for index in range(steps):
            output, gradient = target.slope(x, shift, height)
            keep(shift, output)
            length = stride * (1 + math.cos(math.pi * index / steps)) / 2
            shift = step(shift, gradient, radius, length, limits)
        keep(shift, target.output(target.domain.move(x, shift)).detach())

    leads, opening = [], steps // 10
    if start is None and opening and isinstance(target.loss, ClassLoss):
        leads = target.loss.leads(target.output(x).detach(), y, _OPENINGS)
    for lead in leads:
        ascend(torch.zeros_like(x), lead, opening, stride)
    ascend(best, score, steps - opening * len(leads), stride / 2 if leads else stride)
    return best, best_score
