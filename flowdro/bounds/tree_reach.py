"""The part of an ensemble that one sample can reach, and the question that is left to solve."""

from typing import NamedTuple

import numpy as np

from flowdro.bounds.tree_cells import Cells
from flowdro.models.reading.trees import Nodes


class Reach(NamedTuple):
    """What one sample may reach within a cap on the squared distance.

    Attributes:
        costs: That of each cell, or infinity beyond the cap.
        leaves: In rising order, with `leaf_costs` at least how far each is.
        splits: The nodes on the way to them.
    """

    costs: np.ndarray
    leaves: np.ndarray
    leaf_costs: np.ndarray
    splits: np.ndarray


class Question(NamedTuple):
    """Choose a cell of each column, at the least cost, whose leaves' gains add up to `needed`.

    Attributes:
        cells: Those that can be told apart, with their `costs`. Their `column` rises from 0.
        gains: Of each leaf, beyond the least of its `tree`, which rises from 0.
        paths: For each leaf, the sides of the splits that lead to it.
        allowed: For each side, the cells that take it, and those of all other columns.
    """

    cells: np.ndarray
    costs: np.ndarray
    column: np.ndarray
    gains: np.ndarray
    tree: np.ndarray
    paths: np.ndarray
    allowed: np.ndarray
    needed: float


class Reply(NamedTuple):
    """A lower `bound` on the least cost, and the places of the best `cells` below the cap, if any.

    Attributes:
        is_final: Whether the solver has finished, so that the bound is the least cost or the cap.
    """

    bound: float
    cells: np.ndarray | None
    work: float
    is_final: bool


class Walker:
    """Walks all trees at once, level by level. Node s has the sides 2s and 2s + 1."""

    def __init__(self, nodes: Nodes, cells: Cells) -> None:
        self.nodes, self.cells, self.columns = nodes, cells, len(cells.coordinates)
        self.column = np.where(nodes.is_leaf, self.columns, cells.feature_column[nodes.feature])
        splits = np.flatnonzero(~nodes.is_leaf)
        # The side that leads to each node, or −1 for a root.
        self.entry = np.full(len(self.column), -1)
        self.entry[nodes.children[splits]] = 2 * splits[:, None] + [0, 1]

        # For a split of a number, the cells on the two sides of its threshold. For any other, its
        # column's first cell, or the place after the last cell if it has no column.
        self.beside = cells.starts[self.column, None].repeat(2, axis=1)
        for column, number in enumerate(cells.structure.numbers.values()):
            own = self.column == column
            self.beside[own] += np.searchsorted(number.edges, nodes.threshold[own])[:, None] + [
                0,
                1,
            ]
        # The cells that are told from the one before, whichever splits are reached.
        self.is_distinct = np.r_[~cells.is_number, True]
        zeros = np.array([*cells.zeros.values()], dtype=int)
        self.is_distinct[np.r_[cells.starts, zeros, zeros + 1]] = True

    def reach(self, features: np.ndarray, costs: np.ndarray, cap: float) -> Reach:
        """For one sample's features and its cost of each cell."""
        nodes, costs = self.nodes, np.where(costs <= cap, costs, np.inf)
        side_costs, gap_costs = self._side_costs(costs)
        here, spent = nodes.roots, np.zeros((len(nodes.roots), self.columns + 1))
        leaves, leaf_costs, splits = [], [], []
        while len(here):
            is_leaf = nodes.is_leaf[here]
            leaves.append(here[is_leaf])
            leaf_costs.append(spent[is_leaf].sum(axis=1))
            here, spent = here[~is_leaf], spent[~is_leaf]
            splits.append(here)

            rows, column = np.arange(len(here)), self.column[here]
            sides = side_costs[self.beside[here], [0, 1]]
            for_gaps = rows, np.where(nodes.missing_left[here], 0, 1)
            sides[for_gaps] = np.minimum(sides[for_gaps], gap_costs[column])
            sides[rows, np.where(nodes.goes_left(here, features[nodes.feature[here]]), 0, 1)] = 0
            # A column costs as much as the farthest side on the way.
            before = spent[rows, column, None]
            sides = np.maximum(sides, before)
            is_open = (spent.sum(axis=1, keepdims=True) - before + sides <= cap) & (sides < np.inf)
            row, side = is_open.nonzero()
            here, spent = nodes.children[here[row], side], spent[row]
            spent[np.arange(len(row)), column[row]] = sides[row, side]
        found = np.concatenate(leaves)
        order = found.argsort()
        return Reach(costs, found[order], np.concatenate(leaf_costs)[order], np.concatenate(splits))

    def question(self, reach: Reach, leads: np.ndarray, needed: float) -> Question:
        """How the leads of the leaves that are reached can add up to `needed`."""
        tree = self.nodes.tree[reach.leaves]
        starts = np.flatnonzero(np.diff(tree, prepend=-1))
        # A tree whose leaves are all alike, as far as they can be reached, adds a constant.
        least, most = np.minimum.reduceat(leads, starts), np.maximum.reduceat(leads, starts)
        is_kept = (most > least)[tree]
        cells = self._distinct_cells(reach)
        paths, allowed = self._paths(reach.leaves[is_kept], cells)
        return Question(
            cells=cells,
            costs=reach.costs[cells],
            column=np.unique(self.cells.column[cells], return_inverse=True)[1],
            gains=(leads - least[tree])[is_kept],
            tree=np.unique(tree[is_kept], return_inverse=True)[1],
            paths=paths,
            allowed=allowed,
            needed=needed - least.sum(),
        )

    def _side_costs(self, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At least what it costs to go left, or right, at each cell; and to each column's gap."""
        cells = self.cells
        sides, gaps = np.full((len(costs) + 1, 2), np.inf), np.full(self.columns + 1, np.inf)
        for column in range(self.columns):
            own = cells.of(column)
            if cells.is_number[own.start]:
                sides[own, 0] = np.minimum.accumulate(costs[own])
                sides[own, 1] = np.minimum.accumulate(costs[own][::-1])[::-1]
            else:
                sides[own] = costs[own].min(initial=np.inf, where=costs[own] > 0)
        for column, zero in cells.zeros.items():
            gaps[column] = costs[zero]
        return sides, gaps

    def _distinct_cells(self, reach: Reach) -> np.ndarray:
        """The cheapest of each run of cells that no split within reach tells apart."""
        begins = self.is_distinct.copy()
        begins[self.beside[reach.splits, 1]] = True
        cells = np.flatnonzero(np.isfinite(reach.costs))
        runs = begins.cumsum()[cells]
        order = np.lexsort((reach.costs[cells], runs))
        return cells[order][np.diff(runs[order], prepend=-1) > 0]

    def _paths(self, leaves: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = [self.entry[leaves]]
        while (steps[-1] >= 0).any():
            steps.append(np.where(steps[-1] < 0, -1, self.entry[steps[-1] // 2]))
        paths = np.stack(steps, axis=1)
        # All sides of columns that stay count as the side −1, which every cell takes.
        paths[self.column[paths // 2] == self.columns] = -1
        sides, places = np.unique(paths, return_inverse=True)
        splits = sides[:, None] // 2
        place = self.cells.feature_place[self.nodes.feature[splits]]
        is_left = self.nodes.goes_left(splits, self.cells.values[cells, place])
        is_other = (self.column[splits] != self.cells.column[cells]) | (splits < 0)
        return places.reshape(paths.shape), is_other | (is_left == (sides[:, None] % 2 == 0))
