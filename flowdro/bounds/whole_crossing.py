"""The nearest zero of linear functions when some coordinates are whole, by branch and bound."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flowdro.bounds.half_spaces import nearest_crossing

# How many boxes of a sample may be split, and the share of the distance that may stay unproved.
BRANCHES, _TOLERANCE = 24, 1e-3


class Nearest(NamedTuple):
    """For each sample, a lower bound on the `distance`, and where its best δ was found.

    Attributes:
        function: The index of the function that this δ takes to zero.
        low: The lower corner of a box whose `nearest_crossing` is that δ.
        boxes: How many have been solved, for all the samples.
    """

    distance: Tensor
    function: Tensor
    low: Tensor
    high: Tensor
    boxes: int


def nearest_whole_crossing(
    values: Tensor, slopes: Tensor, low: Tensor, high: Tensor, steps: Tensor
) -> Nearest:
    """The least ‖δ‖ in the box for which any of a sample's values + ⟨slopes, δ⟩ is at most 0.

    The dual bound may take part of a step. So the box with the least bound is split, again and
    again, at the step that takes its function across zero.

    Args:
        values: Shape (n, functions), with `slopes` of shape (n, functions, d).
        low: The lower corner, of shape (n, d). It and `high` are whole multiples of the steps.
        steps: For each coordinate, the unit of which δ is a whole multiple, or 0.

    References:
        Land and Doig (1960), An Automatic Method of Solving Discrete Programming Problems.

    Example:
        >>> values, slopes = torch.tensor([[0.5]]).double(), torch.tensor([[[-1, -0.1]]]).double()
        >>> room = torch.full((1, 2), 9.0).double()
        >>> found = nearest_whole_crossing(values, slopes, -room, room, torch.tensor([1, 0]))
        >>> round(found.distance.item(), 3)
        1.0
    """
    count, functions = values.shape
    boxes = _Boxes(values, slopes, steps, functions + 2 * BRANCHES * bool(steps.any()))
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


class _Boxes:
    """For each sample, boxes that together hold all that it may reach, in so many `places`.

    Attributes:
        bounds: The dual bound of each box, or infinity once it has been split.
        reached: The distance of a δ in it that crosses zero.
        jumps: The whole coordinate whose step crosses zero, or −1 if the bound is exact.
        cuts: That coordinate's value below the step.
    """

    def __init__(self, values: Tensor, slopes: Tensor, steps: Tensor, places: int) -> None:
        self.values, self.slopes, self.steps, self.solved = values, slopes, steps, 0
        self.bounds, self.reached, self.cuts = values.new_full((3, len(values), places), math.inf)
        self.functions, self.jumps = torch.zeros(2, len(values), places, dtype=torch.int64)
        self.lows, self.highs = values.new_zeros(2, len(values), places, len(steps))

    def solve(
        self, samples: Tensor, places: Tensor, functions: Tensor, low: Tensor, high: Tensor
    ) -> None:
        """Put boxes at these places of these samples."""
        slopes, steps, at = self.slopes[samples, functions], self.steps, (samples, places)
        distance, before, after = nearest_crossing(
            self.values[samples, functions], slopes, low, high, steps if steps.any() else None
        )
        self.solved += len(samples)
        jumped = (steps > 0) & ((after - before).abs() > steps / 2)
        size, jumps = ((after - before) * slopes).abs().where(jumped, 0).max(dim=1)
        self.bounds[at], self.jumps[at] = distance, jumps.where(size > 0, -1)
        self.reached[at] = after.norm(dim=1).where(distance.isfinite(), math.inf)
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
            torch.cat([low, low.scatter(1, jumps, cuts + self.steps[jumps])]),
            torch.cat([high.scatter(1, jumps, cuts), high]),
        )
