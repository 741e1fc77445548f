"""Branch and bound on boxes of cells, which is quick where few columns matter.

A box is a set of cells for each column. Its cheapest point bounds its cost from below, and the best
leaf of each tree that is still affordable bounds its gain from above.

References:
    Devos, Meert and Davis (2021), Versatile Verification of Tree Ensembles.
"""

import numpy as np

from flowdro.bounds.tree_reach import Question, Reply

# The work of a level, and of each pair of a box and a leaf in each column; and the most in all.
_LEVEL_WORK, _PAIR_WORK, _MOST_WORK = 3e-4, 8e-9, 0.25


def search_boxes(question: Question, cap: float, limit: float) -> Reply:
    """Split all open boxes at once, level by level, until none is left or the work is spent."""
    if question.needed <= 0:
        return Reply(0.0, None, 0.0, is_final=True)
    if not len(question.gains):
        return Reply(cap, None, 0.0, is_final=True)
    limit, leaves = min(limit, _MOST_WORK), len(question.gains)
    work = _PAIR_WORK * leaves * len(question.cells)
    if work > limit:
        return Reply(0.0, None, 0.0, is_final=False)

    boxes, best = _Boxes(question), None
    # Whether a leaf meets a box is a product of matrices, which is much quicker for each cell.
    box_work = _PAIR_WORK * leaves * (len(boxes.columns) + len(question.cells) / 100)
    while len(boxes.cells):
        points, costs = boxes.cheapest_points()
        totals = costs.sum(axis=1)
        if work + box_work * len(points) > limit:
            return Reply(min(totals.min(), cap), best, work, is_final=False)
        work += _LEVEL_WORK + box_work * len(points)

        # By box, column and leaf: whether the box's point lies outside the leaf.
        is_outside = ~boxes.inside[points]
        gains = boxes.by_tree(~is_outside.any(axis=1))
        is_adversarial = (gains.sum(axis=1) >= question.needed) & (totals < cap)
        if is_adversarial.any():
            nearest = np.where(is_adversarial, totals, np.inf).argmin()
            best, cap = points[nearest], totals[nearest]
        is_affordable = np.maximum(costs[..., None], boxes.leaf_costs).sum(axis=1) < cap
        is_affordable &= boxes.meets
        most = boxes.by_tree(is_affordable)
        is_open = (most.sum(axis=1) >= question.needed) & (totals < cap)

        # What each tree's best leaf adds to the bound. A box is cut where most of that lies.
        is_best = is_affordable & (question.gains == most[:, question.tree])
        excess = np.where(is_best, (most - gains).clip(min=0)[:, question.tree], 0)
        boxes.split(is_open, points[is_open], is_outside[is_open] * excess[is_open, None])
    return Reply(cap, best, work, is_final=True)


class _Boxes:
    """The open boxes.

    Attributes:
        cells: Which cells each box has, and `meets` which leaves may share a point with it.
        inside: By cell and leaf, whether the leaf allows it.
        leaf_costs: By column and leaf, the cost of its cheapest cell.
    """

    def __init__(self, question: Question) -> None:
        self.question = question
        self.columns = np.flatnonzero(np.diff(question.column, prepend=-1))
        self.trees = np.flatnonzero(np.diff(question.tree, prepend=-1))
        inside = np.ones((len(question.gains), len(question.cells)), dtype=bool)
        for sides in question.paths.T:
            inside &= question.allowed[sides]
        self.inside = np.ascontiguousarray(inside.T)
        self.counted = self.inside.astype(np.float32)
        costs = np.where(self.inside, question.costs[:, None], np.inf)
        self.leaf_costs = np.minimum.reduceat(costs, self.columns)
        self.cells, self.meets = np.ones_like(inside[:1]), np.ones_like(self.inside[:1])

        self.by_cost = np.lexsort((question.costs, question.column))
        self.leaves_by_cost = self.leaf_costs.argsort(axis=1, kind="stable")

    def cheapest_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The cheapest cell of each column in each box, and its cost."""
        count = len(self.by_cost)
        ranks = np.where(self.cells[:, self.by_cost], np.arange(count), count)
        points = self.by_cost[np.minimum.reduceat(ranks, self.columns, axis=1)]
        return points, self.question.costs[points]

    def by_tree(self, chosen: np.ndarray) -> np.ndarray:
        """For each box and tree, the greatest gain among the chosen leaves."""
        # A tree with no such leaf takes the sum below zero, where no gains make up for it.
        gains = np.where(chosen, self.question.gains, -1 - self.question.gains.sum())
        return np.maximum.reduceat(gains, self.trees, axis=1)

    def split(self, is_open: np.ndarray, points: np.ndarray, weights: np.ndarray) -> None:
        """Cut each open box in two, between its point and the median of the weighted leaves.

        Args:
            weights: By open box, column and leaf. Each is 0 unless the point is outside the leaf.
        """
        question, cells, rows = self.question, self.cells[is_open], np.arange(len(points))
        column = weights.sum(axis=2).argmax(axis=1)
        order = self.leaves_by_cost[column]
        sums = np.take_along_axis(weights[rows, column], order, axis=1).cumsum(axis=1)
        leaf = order[rows, (sums >= sums[:, -1:] / 2).argmax(axis=1)]

        is_own = question.column == column[:, None]
        in_leaf = cells & is_own & self.inside.T[leaf]
        cut = np.where(in_leaf, question.costs, np.inf).argmin(axis=1)[:, None]
        places = np.arange(len(question.cells))
        is_beyond = np.where(cut > points[rows, column, None], places >= cut, places <= cut)
        self.cells = np.vstack([cells & ~(is_own & is_beyond), cells & ~(is_own & ~is_beyond)])
        halves = (self.cells & np.vstack([is_own, is_own])).astype(np.float32)
        self.meets = np.tile(self.meets[is_open], (2, 1)) & (halves @ self.counted > 0)
