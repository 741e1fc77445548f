"""Projected gradient ascent: each sample climbs within a ball of its own."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from flowdro.transport.batched import choose, norm, spread, unit
from flowdro.transport.domain import Limits
from flowdro.transport.objectives import Objective
from flowdro.transport.target import Target

# (shift, gradient, radius of each sample, step length in radii, limits) -> the next shift
Step = Callable[[Tensor, Tensor, Tensor, float, Limits], Tensor]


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
    objective's score, which does not saturate as cross-entropy does on confident samples.

    Args:
        radius: The size of each sample's ball, shape (n,).
        start: A shift within the ball to begin from; zero by default.
        stride: The first step's length, in radii.
    """
    limits = target.domain.limits(x)
    shift = best = torch.zeros_like(x) if start is None else start
    best_score = torch.full_like(radius, -math.inf)
    for index in range(steps + 1):
        if index < steps:
            output, gradient = target.slope(x, shift, lambda out: objective.score(out, y))
        else:
            output = target.output(target.domain.move(x, shift)).detach()
        score = objective.score(output, y)
        best, best_score = choose(score > best_score, shift, best), torch.fmax(score, best_score)
        if index < steps:
            length = stride * (1 + math.cos(math.pi * index / steps)) / 2
            shift = step(shift, gradient, radius, length, limits)
    return best, best_score
