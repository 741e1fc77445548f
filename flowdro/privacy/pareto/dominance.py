"""The geometry of Pareto fronts. Points are rows, and every column is minimised."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flowdro.privacy.pareto.space import Array


def non_dominated(points: Array) -> NDArray[np.bool_]:
    """Which points no other point beats. Of equal points, the first counts."""
    if points.shape[1] == 2:
        # Thousands of points are too many to compare in pairs.
        order = np.lexsort(points.T[::-1])
        second, kept = points[order, 1], np.ones(len(points), dtype=bool)
        kept[order[1:]] = second[1:] < np.minimum.accumulate(second)[:-1]
        return kept
    no_worse = (points[:, None] <= points[None]).all(axis=-1)
    earlier = np.tri(len(points), k=-1, dtype=bool).T
    return ~(no_worse & (~no_worse.T | earlier)).any(axis=0)


def hypervolume(points: Array, reference: Array) -> float:
    """HV(P) = vol(⋃ₚ [p, reference]): the volume above some point p and below `reference`.

    References:
        Zitzler and Thiele (1999), Multiobjective Evolutionary Algorithms: A Comparative Case Study
        and the Strength Pareto Approach.

    Example:
        >>> hypervolume(np.array([[1.0, 2.0], [2.0, 1.0]]), reference=np.array([3.0, 3.0]))
        3.0
    """
    inside = points[(points < reference).all(axis=1)]
    if not len(inside):
        return 0.0
    corner = inside.min(axis=0)
    lower, upper = open_boxes(inside, reference)
    free = (upper - np.maximum(lower, corner)).clip(min=0).prod(axis=1).sum()
    return float((reference - corner).prod() - free)


def open_boxes(points: Array, reference: Array) -> tuple[Array, Array]:
    """Disjoint boxes that fill what no point dominates below `reference`: their two corners.

    The region is cut into slabs along the first axis, and each slab is the same problem in one
    dimension fewer. Lower corners may be −∞.
    """
    points = points[(points < reference).all(axis=1)]
    if len(reference) == 1:
        return np.array([[-np.inf]]), np.array([[points.min(initial=reference[0])]])
    points = points[non_dominated(points)]
    edges = np.concatenate([[-np.inf], np.unique(points[:, 0]), reference[:1]])
    lowers, uppers = [], []
    for start, end in pairwise(edges):
        lower, upper = open_boxes(points[points[:, 0] <= start, 1:], reference[1:])
        lowers.append(np.column_stack([np.full(len(lower), start), lower]))
        uppers.append(np.column_stack([np.full(len(upper), end), upper]))
    return np.vstack(lowers), np.vstack(uppers)
