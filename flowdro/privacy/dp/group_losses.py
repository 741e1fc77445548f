"""The privacy loss of one Poisson-sampled Gaussian sum, for a group of units.

Of k units, j ~ Binomial(k, rate) are in the sum, so the worst pair of outputs is the mixture
P = Σⱼ wⱼ·N(j, σ²) against Q = N(0, σ²). dp-accounting's `from_mixture_gaussian_mechanism` gives the
same distribution, but inverts the loss one point at a time, which can outlast a training.

References:
    Ganesh (2024), Tight Group-Level DP Guarantees for DP-SGD with Sampling via Mixture of
    Gaussians Mechanisms, https://arxiv.org/abs/2401.10294
"""

import math
from typing import Any

import numpy as np
from dp_accounting.pld import pld_pmf, privacy_loss_distribution
from scipy.special import log_ndtr, logsumexp
from scipy.stats import binom

# Outputs that are less likely than e to the minus this count as an infinite loss.
_TAIL = 50


def group_step(noise: float, rate: float, size: int, grid: float) -> Any:
    """The pessimistic privacy loss distribution, for adding or removing `size` units."""
    members = np.arange(size + 1)
    log_w = binom.logpmf(members, size, rate)
    slopes, offsets = members / noise**2, log_w - members**2 / (2 * noise**2)
    farthest = (members + noise * np.sqrt(2 * (_TAIL + log_w).clip(min=0)))[log_w > -_TAIL].max()

    def loss(x: np.ndarray) -> np.ndarray:
        """log P(x)/Q(x), which is convex and rises from log w₀."""
        return logsumexp(offsets + slopes * x[:, None], axis=1)

    lowest = math.floor(max(log_w[0], loss(np.array([-10 * noise]))[0]) / grid)
    highest = math.ceil(loss(np.array([farthest]))[0] / grid)
    losses = grid * np.arange(lowest, highest + 1)
    reached = losses > log_w[0] + 1e-12
    # Newton's steps fall straight to the root from where any one term alone reaches the loss.
    x = ((losses[reached, None] - offsets[1:]) / slopes[1:]).min(axis=1)
    for _ in range(100):
        terms = np.exp(offsets + slopes * x[:, None] - losses[reached, None])
        total = terms.sum(axis=1)
        x -= np.log(total) * total / (terms @ slopes)
        if np.abs(total - 1).max() < 1e-11:
            break
    cuts = np.full(len(losses), -np.inf)
    cuts[reached] = x

    def log_p(sign: int) -> np.ndarray:
        return logsumexp(log_w + log_ndtr(sign * (members - cuts[:, None]) / noise), axis=1)

    # δ(ε) is P − eᵉ·Q above the cut for ε on removal, and Q − eᵉ·P below that for −ε on adding.
    removing = np.exp(log_p(1)) - np.exp(losses + log_ndtr(-cuts / noise))
    adding = (np.exp(log_ndtr(cuts / noise)) - np.exp(log_p(-1) - losses))[::-1]
    return privacy_loss_distribution.PrivacyLossDistribution(
        _connected(removing, lowest, grid), _connected(adding, -highest, grid)
    )


def _connected(deltas: np.ndarray, first: int, grid: float) -> Any:
    falling = np.maximum.accumulate(deltas.clip(0, 1)[::-1])[::-1]
    last = first + len(deltas) - 1
    return pld_pmf.create_pmf_pessimistic_connect_dots_fixed_gap(grid, first, last, falling)
