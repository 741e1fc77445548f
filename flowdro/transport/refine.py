"""Per-sample steps that improve on a flow's shifts, for a budget that the whole set shares.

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
from flowdro.transport.pgd import l2_step, pgd
from flowdro.transport.target import Target

# The radii that `survey` tries, as multiples of the set's radius: outwards from 2, then inwards.
_OUTWARDS = [2 * 2 ** (rung / 3) for rung in range(10)]
_INWARDS = [2 / 2 ** (rung / 4) for rung in range(1, 16)]


def survey(
    target: Target, objective: Objective, x: Tensor, y: Tensor, hint: Tensor, radius: float
) -> tuple[Tensor, Tensor]:
    """What each sample would gain at each of a ladder of distances, at one step a rung.

    Returns:
        Squared distances and the objective's values there, both of shape (n, rungs). The first
        rung is the sample left where it is.
    """
    limits = target.domain.limits(x)
    costs, values = [], []

    def visit(shift: Tensor) -> Tensor:
        output, gradient = target.slope(x, shift, lambda out: objective.score(out, y))
        costs.append(norm(shift).square())
        values.append(objective.value(output, y))
        return gradient

    def advance(shift: Tensor, gradient: Tensor, multiple: float) -> Tensor:
        reach = torch.full_like(costs[0], multiple * radius)
        return l2_step(shift, gradient, reach, 1.0, limits)

    visit(torch.zeros_like(x))
    shift = _stretch(hint, torch.full_like(costs[0], _OUTWARDS[0] * radius), limits)
    gradient = visit(shift)
    for _ in range(2):
        shift = advance(shift, gradient, _OUTWARDS[0])
        gradient = visit(shift)
    fork = shift, gradient
    for ladder in (_OUTWARDS, _INWARDS):
        shift, gradient = fork
        for multiple in ladder:
            shift = advance(shift, gradient, multiple)
            gradient = visit(shift)
    return torch.stack(costs, dim=1), torch.stack(values, dim=1)


def polish(
    target: Target,
    objective: Objective,
    x: Tensor,
    y: Tensor,
    hint: Tensor,
    radius: Tensor,
    *,
    steps: int,
) -> Tensor:
    """The better of two ascents within each sample's radius: from the hint, and from the sample."""
    start = _stretch(hint, radius, target.domain.limits(x))
    hinted, hinted_score = pgd(target, objective, x, y, radius, steps=steps, start=start)
    fresh, fresh_score = pgd(target, objective, x, y, radius, steps=steps)
    return choose(hinted_score >= fresh_score, hinted, fresh)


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

    The search runs from the hint and from the sample itself. Each step shrinks the shift, then
    projects it just past the decision boundary as the gradient predicts it.
    """
    limits = target.domain.limits(x)
    best, best_length = torch.zeros_like(x), torch.full((len(x),), math.inf, device=x.device)
    for shift in (_stretch(hint, norm(hint).clamp(min=radius), limits), torch.zeros_like(x)):
        for index in range(steps):
            output, gradient = target.slope(x, shift, lambda out: loss.margin(out, y))
            margin, length = loss.margin(output, y), norm(shift)
            # A mistake must survive the rounding of another batch size or device.
            clearance = 1e-4 * output.reshape(len(x), -1).abs().amax(dim=1).clamp(min=1)
            better = (margin > clearance) & (length < best_length)
            best, best_length = choose(better, shift, best), length.where(better, best_length)

            decay = (1 + math.cos(math.pi * min(1.1 * index / steps, 1))) / 2
            overshoot = 2 * clearance + (0.002 + 0.02 * decay) * length * norm(gradient)
            level = dot(gradient, shift) - margin + overshoot
            leash = 2 * length.clamp(min=radius)
            shift = _reach(shift * (1 - 0.3 * decay), gradient, level, leash, limits)
    return best


def _stretch(hint: Tensor, length: Tensor, limits: Limits) -> Tensor:
    return limits.clamp(unit(hint) * spread(length, hint))


def _reach(shift: Tensor, gradient: Tensor, level: Tensor, leash: Tensor, limits: Limits) -> Tensor:
    """Move along the gradient, within the limits, until ⟨gradient, shift⟩ = level.

    Clamping makes that product piecewise linear in the distance moved, which Newton's method
    solves in a few rounds. No round goes further than `leash`, in case the gradient is tiny.
    """
    for _ in range(3):
        gap = level - dot(gradient, shift)
        free = limits.free(shift, gradient * spread(gap.sign(), shift))
        distance = torch.minimum(gap.abs() / norm(free).clamp(min=1e-30), leash)
        shift = limits.clamp(shift + spread(distance, shift) * unit(free))
    return shift
