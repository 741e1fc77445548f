"""The sparse vector technique, on queries that answer 0 or 1.

It marks query i if qᵢ + Lap(b₂) ≥ ½ + Lap(b₁), and stops after C marks. Then ε = 1/b₁ + 2C/b₂.

References:
    Lyu, Su and Li (2017), Understanding the Sparse Vector Technique for Differential Privacy.

Example:
    >>> round(epsilon(noise=1.0, bound=4), 6)
    15.0
"""

import numpy as np
from numpy.typing import NDArray

from flowdro.base.checks import check_positive
from flowdro.privacy.dp.sampled_gaussian import check_counts


def epsilon(noise: float, bound: int) -> float:
    """ε = (1 + (2C)^⅓)(1 + (2C)^⅔) / b with δ = 0, for queries of sensitivity 1."""
    threshold_scale, query_scale = scales(noise, bound)
    return 1 / threshold_scale + 2 * bound / query_scale


def scales(noise: float, bound: int) -> tuple[float, float]:
    """Split the noise b between the threshold and the queries, so that ε is least."""
    check_positive(noise=noise)
    check_counts(bound=bound)
    threshold_scale = noise / (1 + (2 * bound) ** (1 / 3))
    return threshold_scale, noise - threshold_scale


def select(
    answers: NDArray[np.bool_], noise: float, bound: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Mark the first `bound` queries whose noisy answer reaches a noisy threshold of ½.

    `answers` has shape (..., queries), and each row is a run of its own.
    """
    threshold_scale, query_scale = scales(noise, bound)
    threshold = 0.5 + rng.laplace(scale=threshold_scale, size=(*answers.shape[:-1], 1))
    above = answers + rng.laplace(scale=query_scale, size=answers.shape) >= threshold
    return above & (above.cumsum(axis=-1) <= bound)


def f_score_error(answers: NDArray[np.bool_], selected: NDArray[np.bool_]) -> NDArray[np.float64]:
    """1 − F₁ of each run: the share of mistakes among the true and the selected queries."""
    marked = answers.sum(axis=-1) + selected.sum(axis=-1)
    return (answers != selected).sum(axis=-1) / np.maximum(marked, 1)
