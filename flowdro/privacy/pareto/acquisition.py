"""Acquisition functions, given the boxes that the front leaves open (`open_boxes`).

Objectives are independent, so a box contributes a product with one factor for each objective.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from flowdro.privacy.pareto.space import Array

Boxes = tuple[Array, Array]

# An even grid, unlike Gauss–Hermite, loses little at the kink where a value meets the front.
NORMAL_NODES = np.linspace(-5, 5, 61)
_NORMAL_WEIGHTS = np.exp(-0.5 * NORMAL_NODES**2) / np.exp(-0.5 * NORMAL_NODES**2).sum()


def expected_gain(outcomes: Sequence[Array], boxes: Boxes) -> Array:
    """The expected hypervolume that each candidate adds: Σ_boxes Πⱼ E(uⱼ − max(lⱼ, Yⱼ))₊.

    `outcomes[j]` holds objective j: shape (n, 1) where it is known, else its values at the
    `NORMAL_NODES` of its surrogate, shape (n, nodes).
    """
    volumes = np.ones((len(outcomes[0]), len(boxes[0])))
    for outcome, lower, upper in zip(outcomes, boxes[0].T, boxes[1].T, strict=True):
        weights = _NORMAL_WEIGHTS if outcome.shape[1] > 1 else np.ones(1)
        # (u − max(l, y))₊ = (u − y)₊ − (l − y)₊, and many boxes share an edge.
        edges, which = np.unique([lower, upper], return_inverse=True)
        shortfall = np.stack([np.maximum(edge - outcome, 0) @ weights for edge in edges], axis=1)
        low, high = which.reshape(2, -1)
        volumes *= shortfall[:, high] - shortfall[:, low]
    return volumes.sum(axis=1)


def probability_of_improvement(means: Array, stds: Array, boxes: Boxes) -> Array:
    """The chance that a Gaussian point with these moments, each (n, objectives), is in a box."""
    below, above = (ndtr((corner - means[:, None]) / stds[:, None]) for corner in boxes)
    return (above - below).prod(axis=-1).sum(axis=-1)
