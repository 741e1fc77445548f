"""Sharing one budget of squared distance among the samples of a set."""

import math

import torch
from torch import Tensor

# How many smaller steps may take up what is left when the next step in order is too dear.
_FILLING_STEPS = 32


class Allocation:
    """The order in which a budget is best spent, where each sample may take one of some options.

    A sample steps along the upper concave hull of its options' (cost, gain), and the steps of all
    samples are ranked by their gain for each unit of cost. Any number of the first steps is optimal
    for what it spends, so one ranking serves every budget.

    Args:
        costs: Shape (n, options), with infinity for an option that a sample lacks. Each sample
            needs one that costs nothing.
        gains: Shape (n, options).

    Attributes:
        spent: The mean cost after each step.

    References:
        Gao and Kleywegt (2023), https://arxiv.org/abs/1604.02199
    """

    def __init__(self, costs: Tensor, gains: Tensor) -> None:
        self._costs, gains = costs.double(), gains.double()
        self._free = gains.masked_fill(self._costs > 0, -math.inf).argmax(dim=1)
        steps = _hull_steps(self._costs, gains, self._free)
        order = steps[-1].argsort(descending=True, stable=True)
        self._samples, self._from, self._to, self._rates = (part[order] for part in steps)
        self._extra = self._costs[self._samples, self._to] - self._costs[self._samples, self._from]
        self.spent = self._extra.cumsum(dim=0) / len(costs)

    def choice(self, budget: float) -> Tensor:
        """The index of each sample's option, at a mean cost within `budget`, shape (n,)."""
        count = self._steps_within(budget)
        choice, left = self._after(count), self._left(count, budget)
        samples, starts, ends, extra = (
            part[count:] for part in (self._samples, self._from, self._to, self._extra)
        )
        for _ in range(_FILLING_STEPS):
            possible = ((extra <= left) & (choice[samples] == starts)).nonzero()
            if not len(possible):
                break
            step = possible[0, 0]
            choice[samples[step]] = ends[step]
            left -= extra[step].item()
        return choice

    def shares(self, budget: float) -> Tensor:
        """The optimum if a sample may be split: its share in each option, shape (n, options)."""
        count = self._steps_within(budget)
        shares = torch.zeros_like(self._costs).scatter(1, self._after(count)[:, None], 1.0)
        if count < len(self.spent):
            part = self._left(count, budget) / self._extra[count]
            shares[self._samples[count], self._from[count]] = 1 - part
            shares[self._samples[count], self._to[count]] = part
        return shares

    def multiplier(self, budget: float) -> float:
        """The Lagrange multiplier: the gain for each unit of cost of the first step left out."""
        count = self._steps_within(budget)
        return self._rates[count].item() if count < len(self.spent) else 0.0

    def _steps_within(self, budget: float) -> int:
        return int((self.spent <= budget).sum())

    def _left(self, count: int, budget: float) -> float:
        return len(self._costs) * (budget - (self.spent[count - 1].item() if count else 0.0))

    def _after(self, count: int) -> Tensor:
        steps = torch.arange(count, device=self._free.device)
        last = torch.full_like(self._free, -1).scatter_reduce(
            0, self._samples[:count], steps, "amax"
        )
        choice = self._free.clone()
        choice[last >= 0] = self._to[last[last >= 0]]
        return choice


def _hull_steps(costs: Tensor, gains: Tensor, start: Tensor) -> list[Tensor]:
    """Each step's sample, the options that it leaves and reaches, and its rate of gain."""
    samples, here = torch.arange(len(costs), device=costs.device), start
    last_rate, steps = torch.full_like(costs[:, 0], math.inf), []
    while len(samples):
        extra = costs[samples] - costs[samples, here][:, None]
        rates = (gains[samples] - gains[samples, here][:, None]) / extra
        rate, there = rates.where(extra > 0, 0).nan_to_num(0).max(dim=1)
        # Rounding must not put a sample's later step before an earlier one.
        rate = rate.minimum(last_rate)
        steps.append([part[rate > 0] for part in (samples, here, there, rate)])
        samples, _, here, last_rate = steps[-1]
    return [torch.cat(parts) for parts in zip(*steps, strict=True)]


def allocate_budget(costs: Tensor, gains: Tensor, budget: float) -> Tensor:
    """Pick one option for each sample, for the greatest total gain at a mean cost within `budget`.

    Returns:
        The index of each sample's option, shape (n,). See `Allocation`.

    Example:
        >>> costs = torch.tensor([[0.0, 9.0], [0.0, 0.25], [0.0, 1.0]])
        >>> allocate_budget(costs, gains=(costs > 0), budget=1.0)
        tensor([0, 1, 1])
    """
    return Allocation(costs, gains).choice(budget)


def nearest_within(costs: Tensor, radius: float) -> Tensor:
    """Choose as many samples to move as a W₂ ball allows: the nearest first, until n·r² is spent.

    Args:
        costs: Each sample's squared distance, shape (n,).

    Example:
        >>> nearest_within(torch.tensor([9.0, 0.25, 1.0, 0.0]), radius=1.0)
        tensor([False,  True,  True,  True])
    """
    ranked, order = costs.double().sort(stable=True)
    return (ranked.cumsum(dim=0) <= len(costs) * radius**2)[order.argsort()]
