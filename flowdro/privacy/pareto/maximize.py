"""Maximises a vectorised function on the unit cube, with no need of gradients or continuity."""

from collections.abc import Callable

import numpy as np

from flowdro.privacy.pareto.space import Array

SCATTERED = 1024
PARENTS, CHILDREN = 16, 32
STEPS = (0.2, 0.1, 0.05, 0.02, 0.01)


def ranked(function: Callable[[Array], Array], starts: Array, rng: np.random.Generator) -> Array:
    """Points in falling order of `function`, from random ones and `starts`, refined step by step.

    Each parent keeps its own line of children, so that several peaks are climbed at once.
    """
    dimensions = starts.shape[1]
    near = starts[rng.integers(len(starts), size=SCATTERED // 2)]
    points = np.vstack([rng.random((SCATTERED, dimensions)), _nudged(near, 0.15, rng)])
    values = function(points)
    top = np.argsort(-values, kind="stable")[:PARENTS]
    parents, best = points[top], values[top]
    for step in STEPS:
        children = _nudged(np.repeat(parents[:, None], CHILDREN, axis=1), step, rng)
        scores = function(children.reshape(-1, dimensions)).reshape(PARENTS, CHILDREN)
        better = scores.max(axis=1) > best
        parents[better] = children[np.arange(PARENTS), scores.argmax(axis=1)][better]
        best = np.maximum(best, scores.max(axis=1))
    points[top], values[top] = parents, best
    return points[np.argsort(-values, kind="stable")]


def _nudged(points: Array, step: float, rng: np.random.Generator) -> Array:
    # Leaving some coordinates alone keeps a point on a face of the cube, where optima often lie.
    moves = rng.normal(0, step, points.shape) * (rng.random(points.shape) < 0.7)
    return (points + moves).clip(0, 1)
