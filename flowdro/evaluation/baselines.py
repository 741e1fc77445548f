"""The point-wise attacks over a whole set, each matched to a given distance."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from flowdro.evaluation.arena import Arena
from flowdro.evaluation.outcome import Outcome
from flowdro.transport.matching import match
from flowdro.transport.pgd import Step, l2_step, linf_step, pgd
from flowdro.transport.probe import typical_slope
from flowdro.transport.wrm import wrm

# A method's distance is searched until it is this close to the one wanted, as a share of it.
TOLERANCE = 0.004


def run_pgd(arena: Arena, radius: float, step: Step = l2_step) -> Outcome:
    """PGD in a ball of the same `radius` around every sample."""

    def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
        radii = torch.full((len(x),), radius, device=x.device)
        shift, _ = pgd(
            arena.target, arena.objective, x, y, radii, steps=arena.config.steps, step=step
        )
        return arena.target.domain.move(x, shift)

    return arena.measure(move)


def pgd_l2(arena: Arena, w2: float) -> Outcome:
    """PGD in the Euclidean ball that moves the set by `w2`."""
    return _matched(run_pgd, arena, w2, guess=w2, pilot=None)


def pgd_linf(arena: Arena, w2: float) -> Outcome:
    """PGD in the cube that moves the set by `w2`."""
    guess = w2 / math.sqrt((~arena.target.domain.frozen).sum())
    return _matched(lambda part, side: run_pgd(part, side, linf_step), arena, w2, guess, pilot=250)


def matched_wrm(arena: Arena, w2: float) -> Outcome:
    """WRM at the penalty that moves the set by `w2`."""
    target, objective = arena.target, arena.objective

    def run(part: Arena, h: float) -> Outcome:
        def move(rows: slice, x: Tensor, y: Tensor) -> Tensor:
            shift = wrm(target, objective, x, y, 1 / (2 * h), steps=arena.config.steps)
            return target.domain.move(x, shift)

        return part.measure(move)

    _, x, y = next(arena.pilot(250).batches())
    return _matched(run, arena, w2, guess=w2 / typical_slope(target, objective, x, y), pilot=500)


def _matched(
    run: Callable[[Arena, float], Outcome], arena: Arena, w2: float, guess: float, pilot: int | None
) -> Outcome:
    """Search the method's setting, on a pilot first if that is much smaller than the set."""
    if pilot is not None and len(arena.samples) >= 4 * pilot:
        small = arena.pilot(pilot)
        guess = match(lambda at: run(small, at).w2, w2, guess, tolerance=TOLERANCE / 2, attempts=6)
    outcome_at = cache(lambda setting: run(arena, setting))
    return outcome_at(match(lambda at: outcome_at(at).w2, w2, guess, tolerance=TOLERANCE))
