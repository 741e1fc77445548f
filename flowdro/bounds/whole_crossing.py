"""The nearest zero of linear functions when some coordinates are whole, by branch and bound."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flowdro.bounds.half_spaces import Crossing, Switches, nearest_crossing

# How many boxes of a sample may be split, and the share of the distance that may stay unproved.
BRANCHES, _TOLERANCE = 24, 1e-3


class Functions(NamedTuple):
    """For each of n samples, k functions values + ⟨slopes, δ⟩ + the changes of some options.

    Attributes:
        values: Shape (n, k), with `slopes` of shape (n, k, d).
        steps: For each coordinate, the unit of which δ is a whole multiple, or 0.
        options: By coordinate, their costs of shape (n, options) and changes (n, k, options).
    """

    values: Tensor
    slopes: Tensor
    steps: Tensor
    options: dict[int, Switches]

    def crossing(self, samples: Tensor, functions: Tensor, low: Tensor, high: Tensor) -> Crossing:
        """`nearest_crossing` for one function of each of these samples."""
        chosen, steps = (samples, functions), self.steps if self.steps.any() else None
        options = {
            at: Switches(costs[samples], changes[chosen])
            for at, (costs, changes) in self.options.items()
        }
        return nearest_crossing(self.values[chosen], self.slopes[chosen], low, high, steps, options)


class Nearest(NamedTuple):
    """For each sample, a lower bound on the `distance`, and where its best δ was found.

    Attributes:
        function: The index of the function that this δ takes to zero.
        low: The lower corner of a box whose `crossing` is that δ.
        boxes: How many have been solved, for all the samples.
    """

    distance: Tensor
    function: Tensor
    low: Tensor
    high: Tensor
    boxes: int


def nearest_whole_crossing(lines: Functions, low: Tensor, high: Tensor) -> Nearest:
    """The least ‖δ‖ in the box for which any of a sample's functions is at most 0.

    The dual bound may take part of a step. So the box with the least bound is split, again and
    again, at the step that takes its function across zero.

    Args:
        low: The lower corner, of shape (n, d). It and `high` are whole multiples of the steps.

    References:
        Land and Doig (1960), An Automatic Method of Solving Discrete Programming Problems.

    Example:
        >>> values, slopes = torch.tensor([[0.5]]).double(), torch.tensor([[[-1, -0.1]]]).double()
        >>> lines = Functions(values, slopes, steps=torch.tensor([1.0, 0]).double(), options={})
        >>> room = torch.full((1, 2), 9.0).double()
        >>> found = nearest_whole_crossing(lines, -room, room)
        >>> round(found.distance.item(), 3)
        1.0
    """
    count, functions = lines.values.shape
    boxes = _Branches(lines, functions + 2 * BRANCHES if lines.steps.any() else functions)
    samples, own = torch.cartesian_prod(torch.arange(count), torch.arange(functions)).T
    boxes.solve(samples, own, own, low[samples], high[samples])

    samples = torch.arange(count)
    for spare in range(functions, boxes.bounds.shape[1], 2):
        least, places = boxes.bounds.min(dim=1)
        is_loose = least < boxes.reached.amin(dim=1) * (1 - _TOLERANCE)
        is_open = is_loose & (boxes.jumps[samples, places] >= 0)
        if not is_open.any():
            break
        boxes.split(samples[is_open], places[is_open], spare)
    best = samples, boxes.reached.argmin(dim=1)
    found = boxes.functions[best], boxes.lows[best], boxes.highs[best]
    return Nearest(boxes.bounds.amin(dim=1), *found, boxes.solved)


class _Branches:
    """For each sample, boxes that together hold all that it may reach, in so many `places`.

    Attributes:
        bounds: The dual bound of each box, or infinity once it has been split.
        reached: The distance of a δ in it that crosses zero.
        jumps: The whole coordinate whose step crosses zero, or −1 if the bound is exact.
        cuts: That coordinate's value below the step.
    """

    def __init__(self, lines: Functions, places: int) -> None:
        self.lines, self.solved = lines, 0
        values, steps = lines.values, lines.steps
        self.bounds, self.reached, self.cuts = values.new_full((3, len(values), places), math.inf)
        self.functions, self.jumps = torch.zeros(2, len(values), places, dtype=torch.int64)
        self.lows, self.highs = values.new_zeros(2, len(values), places, len(steps))

    def solve(
        self, samples: Tensor, places: Tensor, functions: Tensor, low: Tensor, high: Tensor
    ) -> None:
        """Put boxes at these places of these samples."""
        steps, at = self.lines.steps, (samples, places)
        distance, before, after, reached = self.lines.crossing(samples, functions, low, high)
        self.solved += len(samples)
        jumped = (steps > 0) & ((after - before).abs() > steps / 2)
        sizes = ((after - before) * self.lines.slopes[samples, functions]).abs()
        size, jumps = sizes.where(jumped, -1).max(dim=1)
        self.bounds[at], self.reached[at] = distance, reached
        self.jumps[at] = jumps.where(size >= 0, -1)
        self.cuts[at] = before.minimum(after).gather(1, jumps[:, None])[:, 0]
        self.functions[at], self.lows[at], self.highs[at] = functions, low, high

    def split(self, samples: Tensor, places: Tensor, spare: int) -> None:
        """Replace each of these boxes by its two parts, at the place `spare` and the next."""
        at = samples, places
        functions, low, high = self.functions[at], self.lows[at], self.highs[at]
        jumps, cuts = self.jumps[at][:, None], self.cuts[at][:, None]
        self.bounds[at] = math.inf
        self.solve(
            samples.repeat(2),
            torch.tensor([spare, spare + 1]).repeat_interleave(len(samples)),
            functions.repeat(2),
            torch.cat([low, low.scatter(1, jumps, cuts + self.lines.steps[jumps])]),
            torch.cat([high.scatter(1, jumps, cuts), high]),
        )
