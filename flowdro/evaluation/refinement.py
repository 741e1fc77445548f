"""`flow+refine`: per-sample steps from the flow's output, on one budget for the whole set."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from flowdro.evaluation.arena import Arena
from flowdro.evaluation.outcome import Outcome
from flowdro.transport.allocation import allocate
from flowdro.transport.objectives import Error
from flowdro.transport.refine import nearest_mistake, polish, survey

# (x, y) -> the moved samples, as a flow gives them
Guide = Callable[[Tensor, Tensor], Tensor]


@torch.no_grad()
def refine(arena: Arena, guide: Guide, w2: float) -> Outcome:
    """The worst case found within distance `w2`, starting from where `guide` moves each sample."""
    if isinstance(arena.objective, Error):
        return _cheapest_mistakes(arena, arena.objective, guide, w2)
    return _greatest_risk(arena, guide, w2)


def _cheapest_mistakes(arena: Arena, objective: Error, guide: Guide, w2: float) -> Outcome:
    """Find each sample's nearest mistake, and buy those in order of cost."""
    target, clean = arena.target, arena.clean()
    steps = math.ceil(0.7 * arena.config.steps)

    def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
        hint = target.domain.shift(x, guide(x, y))
        shift = nearest_mistake(target, objective.loss, x, y, hint, w2, steps=steps)
        return target.domain.move(x, shift)

    found = arena.measure(move)
    costs = torch.stack([torch.zeros_like(found.cost), found.cost], dim=1)
    gains = torch.stack([part.prediction != part.label.view(-1) for part in (clean, found)], dim=1)
    return found.where(allocate(costs, gains, w2**2) == 1, clean)


def _greatest_risk(arena: Arena, guide: Guide, w2: float) -> Outcome:
    """Survey what distance is worth to each sample, share it out, and climb within each share."""
    target, objective = arena.target, arena.objective
    started, costs, values = arena.clock(), [], []
    for _, x, y in arena.batches():
        cost, value = survey(target, objective, x, y, target.domain.shift(x, guide(x, y)), w2)
        costs.append(cost.cpu())
        values.append(value.cpu())
    shares = torch.cat(costs)
    shares = shares.gather(1, allocate(shares, torch.cat(values), w2**2)[:, None])[:, 0]
    if not shares.any():
        shares = torch.ones_like(shares)
    # The ladder's rungs leave a little of the budget over, which everyone shares.
    radii = (w2 * (shares / shares.mean()).sqrt()).to(target.device)
    planning, steps = arena.clock() - started, math.ceil(0.5 * arena.config.steps)

    def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
        shift, paid = torch.zeros_like(x), radii[rows] > 0
        if paid.any():
            hint = target.domain.shift(x[paid], guide(x[paid], y[paid]))
            radius = radii[rows][paid]
            shift[paid] = polish(target, objective, x[paid], y[paid], hint, radius, steps=steps)
        return target.domain.move(x, shift)

    outcome = arena.measure(move)
    return replace(outcome, seconds=outcome.seconds + planning)
