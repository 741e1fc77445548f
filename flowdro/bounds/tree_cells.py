"""Trees as arrays, and the cells into which their thresholds cut each column that may change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from flowdro.base.errors import UnreadableError
from flowdro.models.reading.trees import Node, Split
from flowdro.problem.structure import SAMPLE_ROUNDING, ModelStructure, same_states


class Moves(NamedTuple):
    """For each of some samples, along the first axis:

    Attributes:
        costs: At most the squared distance of each cell; infinity if the rules forbid it.
        changes: A change of the cell's coordinate that leads into it.
        taken: Which side of each split it takes as it is.
        mobile: Which columns may change. A missing number may not.
        base: Its scores less those of its leaves.
        slack: How much of a lead the library's own sums in float32 may lose.
    """

    costs: np.ndarray
    changes: np.ndarray
    taken: np.ndarray
    mobile: np.ndarray
    base: np.ndarray
    slack: np.ndarray


class FlatTrees:
    """Split s has the sides 2s and 2s + 1. One more side, which every sample takes, pads the paths.

    Attributes:
        scores: Each leaf's, for each of the model's classes. `tree` is its tree.
        paths: The sides that lead to each leaf. `below` is the same as a matrix of sides by leaves.
        column: Each cell's column, as a place in `coordinates`.
        side_column: Each side's column, or the number of `columns` if it never changes.
        into: Which cells take each side, as a matrix of sides by cells.
    """

    def __init__(self, structure: ModelStructure) -> None:
        self.structure, self.domain = structure, structure.domain
        self.splits: list[Split] = []
        trees = structure.trees.trees
        leaves = [(t, *leaf) for t, root in enumerate(trees) for leaf in self._leaves(root, ())]
        self.tree = np.array([tree for tree, _, _ in leaves])
        self.scores = np.stack([scores for _, _, scores in leaves])
        starts = np.flatnonzero(np.diff(self.tree, prepend=-1))
        self._greatest_sum = np.maximum.reduceat(np.abs(self.scores).max(axis=1), starts).sum()
        self._base: np.ndarray | None = None

        sides = 2 * len(self.splits) + 1
        self.paths = np.full((len(leaves), max(len(path) for _, path, _ in leaves) or 1), sides - 1)
        for row, (_, path, _) in zip(self.paths, leaves, strict=True):
            row[: len(path)] = path
        places = self.paths.ravel(), np.arange(len(leaves)).repeat(self.paths.shape[1])
        self.below = sparse.csc_array((np.ones(self.paths.size), places), (sides, len(leaves)))
        self._feature = np.array([split.feature for split in self.splits], dtype=int)
        self._threshold = np.array([split.threshold for split in self.splits])
        self._missing_left = np.array([split.missing_left for split in self.splits], dtype=bool)
        self._by_category = [
            s for s, split in enumerate(self.splits) if split.categories is not None
        ]
        self._cut_columns(sides)

    def moves(self, x: Tensor) -> Moves:
        """What it takes for each of these samples to reach each cell."""
        structure, features = self.structure, self.structure.features(x)
        taken, present = self._sides(features), structure.present(x)
        costs, changes = [np.zeros((len(x), 0))], [np.zeros((len(x), 0))]
        for at in self.coordinates:
            find = self._numeric if at in structure.numbers else self._categorical
            cost, change = find(at, x, features)
            costs.append(np.where(present[:, [at]], cost, np.inf))
            changes.append(change)
        mobile = np.pad(present[:, self.coordinates], ((0, 0), (0, 1)))

        sums = [self.scores[row[self.paths].all(axis=1)].sum(axis=0) for row in taken]
        base = structure.tree_scores(x) - np.stack(sums)
        slack = 2e-6 * (1 + self._greatest_sum + np.abs(base).max(axis=1))
        # This proves nothing, but would show a misreading.
        if self._base is None:
            self._base = base[0]
        if np.abs(base - self._base).max() > 4 * slack.min():
            raise UnreadableError("its trees, as they are stored, do not add up to its scores")
        return Moves(np.hstack(costs), np.hstack(changes), taken, mobile, base, slack)

    def reachable(
        self, costs: np.ndarray, taken: np.ndarray, mobile: np.ndarray, cap: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The leaves that one sample may reach within `cap`, and at least how far each is."""
        side_costs = np.where(taken, 0, np.inf)
        for column, (sides, first, into) in enumerate(self._blocks):
            own = costs[first : first + into.shape[1]]
            if mobile[column] and len(cells := np.flatnonzero(own <= cap)):
                side_costs[sides] = np.where(into[:, cells], own[cells], np.inf).min(axis=1)
        along = side_costs[self.paths]
        leaves = np.flatnonzero(along.max(axis=1) <= cap)
        along, columns = along[leaves], self.side_column[self.paths[leaves]]
        total = np.zeros(len(leaves))
        for column in np.unique(columns[along > 0]):
            total += np.where(columns == column, along, 0).max(axis=1)
        return leaves[total <= cap], total[total <= cap]

    def placed(self, x: Tensor, changes: np.ndarray, cells: np.ndarray) -> Tensor:
        """One sample, moved into these cells."""
        moved = x.clone()
        for cell in cells:
            moved[self.coordinates[self.column[cell]]] += changes[cell]
        return moved

    def _leaves(
        self, node: Node, path: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        if not isinstance(node, Split):
            yield path, node
            return
        self.splits.append(node)
        left = 2 * len(self.splits) - 2
        yield from self._leaves(node.left, (*path, left))
        yield from self._leaves(node.right, (*path, left + 1))

    def _sides(self, features: np.ndarray) -> np.ndarray:
        """Which sides each row of features takes."""
        values = features[:, self._feature]
        left = np.where(np.isnan(values), self._missing_left, values <= self._threshold)
        for at in self._by_category:
            left[:, at] = self.splits[at].goes_left(values[:, at])
        return np.pad(
            np.stack([left, ~left], axis=2).reshape(len(left), -1),
            ((0, 0), (0, 1)),
            constant_values=True,
        )

    def _cut_columns(self, sides: int) -> None:
        structure = self.structure
        # By coordinate: the features that it decides, and their values in each of its cells.
        examples: dict[int, tuple[np.ndarray, np.ndarray]] = dict(structure.categories)
        # By numeric coordinate: the edges by which distances are measured.
        self._edges = {}
        for at, (feature, _, edges) in structure.numbers.items():
            inside = np.r_[edges, np.inf]
            if structure.zero_is_missing:
                inside[inside == 0] = np.nan
            examples[at] = np.array([feature]), inside[:, None]
            measured = structure.whole_edges(at) if self.domain.integer[at] else edges
            self._edges[at] = np.r_[-np.inf, measured, np.inf]

        self.coordinates, self.columns = [*examples], len(examples)
        self.side_column, self._blocks, first = np.full(sides, self.columns), [], 0
        blocks = [sparse.csc_array((sides, 0))]
        for column, (features, values) in enumerate(examples.values()):
            rows = np.zeros((len(values), structure.slopes.shape[0]))
            rows[:, features] = values
            own = np.r_[np.isin(self._feature, features).repeat(2), False]
            into = self._sides(rows).T & own[:, None]
            self.side_column[own] = column
            self._blocks.append((own, first, into[own]))
            blocks.append(sparse.csc_array(into, dtype=float))
            first += len(rows)
        self.into = sparse.hstack(blocks, format="csc")
        counts = [len(values) for _, values in examples.values()]
        self.column = np.repeat(np.arange(self.columns), counts)

    @np.errstate(invalid="ignore", over="ignore")
    def _numeric(self, at: int, x: Tensor, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        structure, domain, edges = self.structure, self.domain, self._edges[at]
        feature, slope, thresholds = structure.numbers[at]
        # A zero that a sparse matrix leaves out is NaN by now. A true gap does not move anyway.
        here = np.nan_to_num(features[:, [feature]])
        scale, size = domain.scale[at].item(), x[:, [at]].double().abs().numpy()
        sign = np.sign(np.arange(len(edges) - 1) - np.searchsorted(thresholds, here))
        near = np.where(sign > 0, edges[:-1] - here, here - edges[1:]) / slope
        far = np.where(sign > 0, edges[1:] - here, here - edges[:-1]) / slope

        rounding = structure.rounding(np.abs(here) + near * slope, feature) / slope
        rounding += SAMPLE_ROUNDING * size
        least = (near - rounding).clip(min=0)
        if domain.integer[at]:
            step = least = np.ceil(least).clip(min=1)
        else:
            # The moved sample is float32 too, so it needs a step that outlasts that.
            past = near + rounding + 1e-6 * scale + 3e-7 * (size + near)
            step = np.minimum(past, (near + far) / 2)

        low, high = (end[:, [at]].double().numpy() * scale for end in domain.limits(x))
        room = np.where(sign > 0, high, -low)
        widened = np.where(room > 0, room * (1 + 1e-6) + 2e-7 * size, -1)
        is_allowed = (least <= far + rounding) & (least <= widened)
        costs = np.where(is_allowed, (least / scale) ** 2, np.inf)
        changes = np.where(is_allowed & (sign != 0), sign * np.minimum(step, widened), 0)
        return np.where(sign == 0, 0, costs), changes

    def _categorical(
        self, at: int, x: Tensor, features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        own, states = self.structure.categories[at]
        is_own, codes = same_states(features[:, own], states), np.arange(len(states))
        is_code = codes < self.domain.categories[at].item()
        costs = np.where(is_code, self.domain.switch_cost[at].item(), np.inf)
        return np.where(is_own, 0, costs), np.where(is_own, 0, codes - x[:, [at]].numpy())
