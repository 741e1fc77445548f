"""`flow+refine`: per-sample steps from the flow's output, on one budget for the whole set."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flowdro.evaluation.arena import Arena
from flowdro.evaluation.outcome import Outcome
from flowdro.training.scratch import scratch
from flowdro.transport.allocation import allocate
from flowdro.transport.objectives import Error
from flowdro.transport.refine import climb, nearest_mistake, survey

# (x, y) -> the moved samples, as a flow gives them
Guide = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class _Round:
    """Share out `slack` times the budget among these multiples of the shifts, and climb again.

    The slack keeps in the race samples that a rough early search has underrated. Steps are
    given as shares of PGD's.
    """

    factors: list[float]
    slack: float
    steps: float
    stride: float
    fresh_steps: float = 0.0


_ROUNDS = (
    _Round([2 ** (rung / 2) for rung in range(-8, 7)], 1.5, steps=0.25, stride=1, fresh_steps=0.4),
    _Round([2 ** (rung / 4) for rung in range(-3, 4)], 1.1, steps=0.5, stride=1),
    _Round([2 ** (rung / 12) for rung in range(-3, 4)], 1.0, steps=0.4, stride=0.3),
)


@torch.no_grad()
def refine(arena: Arena, guide: Guide, w2: float) -> Outcome:
    """The worst case found within distance `w2`, starting from where `guide` moves each sample."""
    if isinstance(arena.objective, Error):
        return _cheapest_mistakes(arena, arena.objective, guide, w2)
    return _RiskSearch(arena, w2).run(guide)


def _cheapest_mistakes(arena: Arena, objective: Error, guide: Guide, w2: float) -> Outcome:
    """Find each sample's nearest mistake, and buy those in order of cost."""
    target, clean = arena.target, arena.clean()
    steps = math.ceil(1.2 * arena.config.steps)

    def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
        hint = target.domain.shift(x, guide(x, y))
        shift = nearest_mistake(target, objective.loss, x, y, hint, w2, steps=steps)
        return target.domain.move(x, shift)

    found = arena.measure(move)
    costs = torch.stack([torch.zeros_like(found.cost), found.cost], dim=1)
    gains = torch.stack([clean.wrong, found.wrong], dim=1)  # type: ignore[list-item]
    return found.where(allocate(costs, gains, w2**2) == 1, clean)


class _RiskSearch:
    """Alternates between sharing out the budget and climbing within each share.

    A sample whose share falls to nothing leaves the search, so later rounds are cheap.
    """

    def __init__(self, arena: Arena, w2: float) -> None:
        self.arena, self.w2, count = arena, w2, len(arena.samples)
        self.shifts = scratch(
            (count, *arena.target.domain.shape), torch.float32, arena.target.device
        )
        self.radii = torch.full((count,), 2 * w2)

    def run(self, guide: Guide) -> Outcome:
        arena, domain = self.arena, self.arena.target.domain
        started = arena.clock()
        for rows, x, y in arena.batches():
            self.shifts[rows] = domain.shift(x, guide(x, y))
        self._climb(steps=0.2, stride=2, fresh_steps=0.2)
        for each in _ROUNDS:
            self._share(each.factors, each.slack)
            self._climb(each.steps, each.stride, each.fresh_steps)
        seconds = arena.clock() - started

        def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
            return domain.move(x, self.shifts[rows].to(x.device))

        return replace(arena.measure(move), seconds=seconds)

    def _racing(self) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """The samples that have a share, in full batches of (indices, x, y, shift)."""
        indices = self.radii.nonzero()[:, 0]
        for rows, x, y in replace(self.arena, samples=self.arena.samples.subset(indices)).batches():
            yield indices[rows], x, y, self.shifts[indices[rows]].to(x.device)

    def _climb(self, steps: float, stride: float, fresh_steps: float) -> None:
        arena = self.arena
        own, fresh = (math.ceil(share * arena.config.steps) for share in (steps, fresh_steps))
        for indices, x, y, shift in self._racing():
            radii = self.radii[indices].to(x.device)
            shift = climb(
                arena.target,
                arena.objective,
                x,
                y,
                shift,
                radii,
                steps=own,
                stride=stride,
                fresh_steps=fresh,
            )
            self.shifts[indices] = shift.to(self.shifts.device)

    def _share(self, factors: list[float], slack: float) -> None:
        arena, factors = self.arena, [0.0, *factors]
        costs, values = torch.zeros(2, len(self.radii), len(factors))
        for indices, x, y, shift in self._racing():
            cost, value = survey(arena.target, arena.objective, x, y, shift, factors)
            costs[indices], values[indices] = cost.cpu(), value.cpu()
        # A shift that a bound has clamped by a rounding error is still the free option.
        costs[:, 0] = 0
        shares = costs.gather(1, allocate(costs, values, slack * self.w2**2)[:, None])[:, 0]
        if not shares.any():
            shares = (self.radii > 0).float()
        # The rungs leave a little of the budget over, which the samples in the race share.
        self.radii = self.w2 * (slack * shares / shares.mean()).sqrt()
        self.shifts[self.radii == 0] = 0
