"""Per-sample searches that improve on a flow's shifts.

Each function treats samples independently, and `allocate` shares the budget among them, so no
result depends on how the set is cut into batches.
"""

import math

import torch
from torch import Tensor

from flowdro.transport.batched import choose, dot, norm, spread, unit
from flowdro.transport.domain import Limits
from flowdro.transport.losses import ClassLoss
from flowdro.transport.objectives import Objective
from flowdro.transport.pgd import pgd
from flowdro.transport.target import Target


def survey(
    target: Target, objective: Objective, x: Tensor, y: Tensor, shift: Tensor, factors: list[float]
) -> tuple[Tensor, Tensor]:
    """The squared distance and the value of each multiple of `shift`, both (n, factors).

    Near an optimal shift, scaling it loses only to second order against a search at that length.
    """
    costs, values = [], []
    for factor in factors:
        moved = target.domain.move(x, factor * shift)
        costs.append(target.domain.cost(x, moved))
        values.append(objective.value(target.output(moved), y))
    # Where the model is not defined there is nothing to gain.
    return torch.stack(costs, dim=1), torch.stack(values, dim=1).nan_to_num(-math.inf, -math.inf)


def climb(
    target: Target,
    objective: Objective,
    x: Tensor,
    y: Tensor,
    hint: Tensor,
    radius: Tensor,
    *,
    steps: int,
    stride: float,
    fresh_steps: int = 0,
) -> Tensor:
    """The best shift within each radius, going on from `hint`, or else starting afresh."""
    start = _stretch(hint, radius, target.domain.limits(x))
    shift, score = pgd(target, objective, x, y, radius, steps=steps, start=start, stride=stride)
    if not fresh_steps:
        return shift
    fresh, fresh_score = pgd(target, objective, x, y, radius, steps=fresh_steps)
    return choose(score >= fresh_score, shift, fresh)


def nearest_mistake(
    target: Target,
    loss: ClassLoss,
    x: Tensor,
    y: Tensor,
    hint: Tensor,
    radius: float,
    *,
    steps: int,
) -> Tensor:
    """The shortest shift found that gets each sample misclassified, or zero if none is.

    Half of the steps try two starts, the hint and the sample itself, and the rest go on from the
    better. Each step shrinks the shift, then projects it just past the decision boundary as the
    gradient predicts it.
    """
    limits = target.domain.limits(x)
    best, best_length = torch.zeros_like(x), torch.full((len(x),), math.inf, device=x.device)

    def search(shift: Tensor, steps: int) -> Tensor:
        nonlocal best, best_length
        for index in range(steps):
            output, gradient = target.slope(x, shift, lambda out: loss.margin(out, y))
            margin, length = loss.margin(output, y), norm(shift)
            # A mistake must survive the rounding of another batch size or device.
            clearance = 1e-4 * output.reshape(len(x), -1).abs().amax(dim=1).clamp(min=1)
            better = (margin > clearance) & (length < best_length)
            best, best_length = choose(better, shift, best), length.where(better, best_length)

            decay = (1 + math.cos(math.pi * min(1.15 * index / steps, 1))) / 2
            overshoot = 2 * clearance + (0.002 + 0.02 * decay) * length * norm(gradient)
            level = dot(gradient, shift) - margin + overshoot
            leash = 2 * length.clamp(min=radius)
            shift = _reach(shift * (1 - 0.3 * decay), gradient, level, leash, limits)
        return shift

    trial = math.ceil(steps / 4)
    search(_stretch(hint, norm(hint).clamp(min=radius), limits), trial)
    last = search(torch.zeros_like(x), trial)
    search(choose(best_length.isfinite(), best, last), 2 * trial)
    return best


def _stretch(hint: Tensor, length: Tensor, limits: Limits) -> Tensor:
    return limits.clamp(unit(hint) * spread(length, hint))


def _reach(shift: Tensor, gradient: Tensor, level: Tensor, leash: Tensor, limits: Limits) -> Tensor:
    """Move along the gradient, within the limits, until ⟨gradient, shift⟩ = level.

    Clamping makes that product piecewise linear in the distance moved, which two rounds of
    Newton's method all but solve. Neither goes further than `leash`, in case the gradient is tiny.
    """
    for _ in range(2):
        gap = level - dot(gradient, shift)
        free = limits.free(shift, gradient * spread(gap.sign(), shift))
        slope = norm(free).clamp(min=1e-18)
        distance = torch.minimum(gap.abs() / slope, leash)
        shift = limits.clamp(torch.addcmul(shift, free, spread(distance / slope, shift)))
    return shift
