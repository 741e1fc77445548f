"""The exact certificate of a tree ensemble, by a mixed-integer program for each sample."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from flowdro.base.errors import UnreadableError
from flowdro.bounds.base import Certificate
from flowdro.bounds.programs import minimise
from flowdro.bounds.tree_cells import FlatTrees, Moves
from flowdro.problem.estimator import Estimator
from flowdro.problem.model import TargetModel

_LONGEST_PROGRAM_SECONDS = 10


class _Row(NamedTuple):
    """What one sample can reach within its cap.

    Attributes:
        costs: The squared distance of each cell.
        leaves: Those that it can reach, and `leaf_costs` at least how far each is.
        leads: For each other class, what each of those leaves adds to its lead over the true one.
        needed: For each other class, the sum of `leads` from which on it may win.
    """

    costs: np.ndarray
    leaves: np.ndarray
    leaf_costs: np.ndarray
    leads: np.ndarray
    needed: np.ndarray


class TreeCertificate(Certificate):
    """Minimises Σ cost(cell) over one cell of each column and one leaf of each tree, for a mistake.

    The trees' thresholds cut each column into cells, so the squared distance is linear in the
    choice. Where the solver runs out of time, its dual bound still holds.

    References:
        Kantchelian, Tygar and Joseph (2016), Evasion and Hardening of Tree Ensemble Classifiers.
        Mišić (2020), Optimization of Tree Ensembles.

    Example:
        >>> import flowdro
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> data = np.array([[0.0], [4.0]]), np.array([0, 1])
        >>> found = flowdro.certify(DecisionTreeClassifier().fit(*data), data, radius=1.5)
        >>> found.method, found.radii.round(decimals=3).tolist()
        ('trees', [2.0, 2.0])
    """

    description = "a mixed-integer program over the trees' thresholds, which is exact"
    kind: Literal["exact"] = "exact"
    batch_size = 32

    def __init__(self, target: TargetModel, effort: int) -> None:
        super().__init__(target, effort)
        if not isinstance(target, Estimator):
            raise UnreadableError
        self.order = target.order
        self.leads = target.structure.leads(self.order, target.threshold)
        self.trees = FlatTrees(target.structure)

    def rough(self, x: Tensor, y: Tensor, caps: Tensor, seconds: float) -> dict[str, Tensor]:
        moves, squares = self.trees.moves(x), caps.square().tolist()
        costs = [
            min(self._separately(self._row(moves, at, int(y[at]), cap)).min(), cap)
            for at, cap in enumerate(squares)
        ]
        return {"radius": torch.tensor(costs, dtype=torch.float64).sqrt() * (1 - 1e-6)}

    def attempt(self, x: Tensor, y: Tensor, caps: Tensor, seconds: float) -> dict[str, Tensor]:
        moves, deadline, points = self.trees.moves(x), time.monotonic() + seconds, x.clone()

        def radius(at: int) -> float:
            cap = caps[at].item() ** 2
            row, proved, nearest = self._row(moves, at, int(y[at]), cap), cap, cap
            least = self._separately(row)
            for rival in least.argsort():
                if least[rival] < nearest:
                    bound, cells = self._solve(row, rival, nearest, deadline - time.monotonic())
                    proved = min(proved, max(bound, least[rival]))
                    if cells is not None:
                        nearest = row.costs[cells].sum()
                        points[at] = self.trees.placed(x[at], moves.changes[at], cells)
            return caps[at].item() if proved >= cap else math.sqrt(proved) * (1 - 1e-6)

        # The solver leaves Python's lock while it works.
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            radii = [*pool.map(radius, range(len(x)))]
        return {"radius": torch.tensor(radii, dtype=torch.float64), "point": points}

    def _row(self, moves: Moves, at: int, label: int, cap: float) -> _Row:
        trees = self.trees
        costs = np.where(moves.costs[at] <= cap, moves.costs[at], np.inf)
        leaves, leaf_costs = trees.reachable(costs, moves.taken[at], moves.mobile[at], cap)
        own, scores, base = self.order[label], trees.scores[leaves], moves.base[at]
        rivals = np.arange(scores.shape[1]) != own
        needed = base[own] - base[rivals] + self.leads.possible[own, rivals] - moves.slack[at]
        return _Row(costs, leaves, leaf_costs, (scores[:, rivals] - scores[:, [own]]).T, needed)

    def _separately(self, row: _Row) -> np.ndarray:
        """For each other class, the least cost of a mistake if each tree could go its own way."""
        tree, found = self.trees.tree[row.leaves], []
        order = np.lexsort((row.leaf_costs, tree))
        is_first = np.diff(tree[order], prepend=-1) > 0
        for leads, needed in zip(row.leads[:, order], row.needed, strict=True):
            # Raising each tree above the one before makes one running maximum serve them all.
            raised = (np.ptp(leads) + 1) * tree[order]
            best = np.maximum.accumulate(leads + raised) - raised
            gains, by_cost = (
                np.where(is_first, 0, np.diff(best, prepend=0)),
                row.leaf_costs[order].argsort(),
            )
            enough = best[is_first].sum() + gains[by_cost].cumsum() >= needed
            found.append(
                row.leaf_costs[order][by_cost[enough.argmax()]] if enough.any() else np.inf
            )
        return np.array(found)

    def _solve(
        self, row: _Row, rival: int, cap: float, seconds: float
    ) -> tuple[float, np.ndarray | None]:
        """A lower bound on the cost of losing to one class, and the cells of a way within `cap`."""
        if seconds <= 0:
            return 0.0, None
        trees, leads, cells = self.trees, row.leads[rival], np.flatnonzero(row.costs <= cap)
        tree = trees.tree[row.leaves]
        starts = np.flatnonzero(np.diff(tree, prepend=-1))
        # A tree whose leaves are all alike, as far as they can be reached, adds a constant.
        least, most = (extreme.reduceat(leads, starts) for extreme in (np.minimum, np.maximum))
        needed, kept = row.needed[rival] - least.sum(), (most > least)[tree]
        leaves, gains = row.leaves[kept], (leads - least[tree])[kept]

        below, into = trees.below[:, leaves].tocsr(), trees.into[:, cells].tocsr()
        width = np.bincount(trees.column[cells], minlength=trees.columns + 1)[trees.side_column]
        binding = (np.diff(below.indptr) > 0) & (np.diff(into.indptr) < width)
        costs = row.costs[cells] / cap
        matrix = sparse.bmat(
            [
                [_one_of(tree[kept]), None],
                [None, _one_of(trees.column[cells])],
                [below[binding], -into[binding]],
                [gains[None], None],
                [None, costs[None]],
            ],
            format="csc",
        )
        exact = matrix.shape[0] - binding.sum() - 2
        lower = np.r_[np.ones(exact), np.full(binding.sum(), -np.inf), needed, -np.inf]
        upper = np.r_[np.ones(exact), np.zeros(binding.sum()), np.inf, 1]
        bound, found = minimise(
            np.r_[np.zeros(len(leaves)), costs],
            # Whole cells imply whole leaves.
            np.r_[np.zeros(len(leaves)), np.ones(len(cells))],
            matrix,
            (lower, upper),
            min(seconds, _LONGEST_PROGRAM_SECONDS),
        )
        chosen = None if found is None else cells[found[len(leaves) :] > 0.5]
        return cap * float(np.clip(np.nan_to_num(bound) - 1e-6, 0, 1)), chosen


def _one_of(groups: np.ndarray) -> sparse.csr_array:
    """A row of ones for each group."""
    names, rows = np.unique(groups, return_inverse=True)
    shape = (len(names), len(groups))
    return sparse.csr_array((np.ones(len(groups)), (rows, np.arange(len(groups)))), shape)
