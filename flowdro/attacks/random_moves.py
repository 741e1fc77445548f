"""Random changes of a few columns, which is how a model that gives only labels is searched."""

import torch
from torch import Tensor

from flowdro.problem.domain import Domain

# A column's new value is the first of so many draws that lies within reach.
_DRAWS = 8
# A neighbour gets at most so many such values.
_VALUES = 3


class RandomMoves:
    """Proposes neighbours of rows, from their own nearest adversarial examples and others'.

    With no margin to climb, the search must hit a region of another class. Such regions are shared
    between rows, so what has misled the model on one row is tried on the others: both the values
    that it reached, and the direction that it took.

    References:
        Brendel, Rauber and Bethge (2018), https://arxiv.org/abs/1712.04248
    """

    def __init__(self, domain: Domain, x: Tensor, y: Tensor, others: Tensor) -> None:
        self.domain, self.x, self.y, self.seen = domain, x, y, torch.cat([x, others])
        self.numeric = (~domain.frozen).nonzero()[:, 0]
        self.columns = (~domain.frozen | (domain.switch_cost > 0)).nonzero()[:, 0]
        self.generator = torch.Generator().manual_seed(0)

    def propose(self, rows: Tensor, best: Tensor, allowed: Tensor) -> Tensor:
        """A neighbour for each of `rows`, at a squared distance of about `allowed` at most.

        Args:
            rows: Indices of the samples, which may repeat.
            best: Every sample's nearest adversarial example so far, or the sample itself.
        """
        domain, x = self.domain, self.x[rows]
        # Some of the changed columns, from a few to all, are shortened or taken back.
        is_kept = self._uniform(*x.shape) > 1.5 * self._uniform(len(x), 1) ** 2
        share = torch.where(is_kept, 1, (2 * self._uniform(*x.shape) - 1).clamp(min=0))
        moved = domain.move(x, share * domain.delta(x, best[rows]))
        moved = torch.where(is_kept, best[rows], moved)
        for _ in range(_VALUES):
            moved = self._with_known_value(rows, moved, best, allowed)
        if not len(self.numeric):
            return moved

        # What is left of the distance is spent along one more direction.
        delta = domain.delta(x, moved) * ~domain.frozen
        direction = self._direction(rows, best)
        direction = domain.limits(x).free(delta, direction)
        direction = direction / direction.norm(dim=1, keepdim=True).clamp(min=1e-12)
        left = (allowed - domain.cost(x, moved)).clamp(min=0) * (1 - self._uniform(len(x)) ** 3)
        along = (delta * direction).sum(dim=1)
        step = (along**2 + left).sqrt() - along
        further = domain.move(x, delta + step[:, None] * direction)
        return torch.where(direction != 0, further, moved)

    def _with_known_value(
        self, rows: Tensor, moved: Tensor, best: Tensor, allowed: Tensor
    ) -> Tensor:
        """Half of the samples get one value that the data or an adversarial example has."""
        domain, x, count = self.domain, self.x[rows], len(rows)
        column = self.columns[self._index(len(self.columns), count, _DRAWS)]
        value = self.seen[self._index(len(self.seen), count, _DRAWS), column]
        code = (self._uniform(count, _DRAWS) * domain.categories[column]).floor()
        value = torch.where(domain.frozen[column], code, value)
        changed = (best != self.x).nonzero()
        if len(changed):
            donor, its_column = changed[self._index(len(changed), count, _DRAWS)].unbind(dim=2)
            is_donated = self._uniform(count, _DRAWS) < 0.7
            column = torch.where(is_donated, its_column, column)
            value = torch.where(is_donated, best[donor, its_column], value)

        change = (value - x.gather(1, column)) / domain.scale[column]
        cost = torch.where(domain.frozen[column], domain.switch_cost[column], change**2)
        rest = domain.cost(x, moved)[:, None] - domain.costs(x, moved).gather(1, column)
        fits = (change != 0) & (rest + cost <= allowed[:, None])
        first = fits.long().argmax(dim=1, keepdim=True)
        asked = moved.scatter(1, column.gather(1, first), value.gather(1, first))
        # The rules may forbid that value to this row.
        allowed_part = domain.move(x, domain.delta(x, asked))
        asked = torch.where(domain.frozen, asked, allowed_part)
        is_used = fits.any(dim=1) & (self._uniform(count) < 0.5)
        return torch.where(is_used[:, None], asked, moved)

    def _direction(self, rows: Tensor, best: Tensor) -> Tensor:
        """A direction in a few columns: at random, or that of another row's adversarial example."""
        count, shape = len(rows), self.x[rows].shape
        direction = torch.zeros(shape, device=rows.device)
        for chance in (1, 0.5, 0.25):
            column = self.numeric[self._index(len(self.numeric), count, 1)]
            size = (2 * self._uniform(count, 1) - 1) * (self._uniform(count, 1) < chance)
            direction.scatter_add_(1, column, size)
        deltas = self.domain.delta(self.x, best) * ~self.domain.frozen
        donors = deltas.any(dim=1).nonzero()[:, 0]
        if not len(donors):
            return direction
        donor = donors[self._index(len(donors), count)]
        # What leads out of another class leads, reversed, out of this one.
        sign = torch.where(self.y[donor] == self.y[rows], 1, -1)[:, None]
        donated = sign * deltas[donor] * (0.25 + self._uniform(*shape))
        return torch.where(self._uniform(count, 1) < 0.5, donated, direction)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator).to(self.x.device)

    def _index(self, count: int, *shape: int) -> Tensor:
        return torch.randint(count, shape, generator=self.generator).to(self.x.device)
