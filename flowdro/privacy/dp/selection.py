"""Private selection: train a secret random number K of candidates, and release only the best.

If each candidate is (α, ρ·α)-Rényi private at every order α that is used, and K has a truncated
negative binomial law of shape η and parameter γ, the best one is Rényi private with

    ε(α) = ρ·α + (1 + η)·min over β of ((β − 1)·ρ + log(1/γ) / β) + log E[K] / (α − 1).

That holds only if the candidates are drawn independently from a public distribution, and if
neither K nor any other candidate is published. The best may then train on: the divergence of that
final training adds to ε(α), at the greatest that it has for any candidate.

References:
    Papernot and Steinke (2022), Hyperparameter Tuning with Renyi Differential Privacy.

Example:
    >>> selection = Selection.within(3.0, 1e-5, mean=16, shape=1)
    >>> round(selection.epsilon(1e-5), 2), round(selection.candidate_epsilon(1e-5), 2)
    (3.0, 1.36)
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import dp_accounting as dp
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import gammaln

from flowdro.privacy.dp.accounting import renyi
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian

# Whole orders have a closed form. The series for others may fail to converge.
_ORDERS: list[float] = sorted({round(1.2**power) for power in range(4, 39)})


@dataclass(frozen=True)
class Selection:
    """The law of K, and the Rényi curve ρ·α that bounds every candidate at the `orders`.

    Attributes:
        shape: η. With 0 the law is logarithmic, and with 1 geometric.
        score_noise: The standard deviation of the noise on a candidate's count of mistakes, which
            is part of the candidate; or None if mistakes are counted on public data.
    """

    mean: float
    shape: float
    rho: float
    orders: list[float]
    score_noise: float | None = None

    @classmethod
    def within(cls, epsilon: float, delta: float, mean: float, shape: float) -> "Selection":
        """The selection with the greatest ρ whose total is at most `epsilon`."""

        def at(log_rho: float) -> "Selection":
            return cls(mean, shape, math.exp(log_rho), _ORDERS)

        low, high = -25.0, 10.0
        for _ in range(18):
            middle = (low + high) / 2
            low, high = (middle, high) if at(middle).epsilon(delta) <= epsilon else (low, middle)
        # A sampled Gaussian's curve soars at high orders, so none is kept that the bound can spare.
        found = at(low)
        kept = (
            replace(found, orders=[a for a in found.orders if a <= top]) for top in found.orders
        )
        return next(each for each in kept if each.epsilon(delta) <= found.epsilon(delta))

    def epsilon(self, delta: float, finals: Collection[SampledGaussian] = ()) -> float:
        """ε of the best candidate with all the tuning, and then any one of the `finals`."""
        return min(self.epsilon_at(order, delta, finals) for order in self.orders)

    def epsilon_at(self, order: float, delta: float, finals: Collection[SampledGaussian]) -> float:
        """The bound on that ε which one of the orders proves."""
        final = max((renyi(run, order) for run in finals), default=0.0)
        return float(dp.rdp.compute_epsilon([order], [self._curve[order] + final], delta)[0])

    def candidate_epsilon(self, delta: float) -> float:
        """ε of one candidate alone."""
        return float(dp.rdp.RdpAccountant().compose(dp.ZCDpEvent(self.rho)).get_epsilon(delta))

    def rho_of(self, run: SampledGaussian) -> float:
        """The least ρ that bounds a candidate with this training, and its score."""
        score = 0.0 if self.score_noise is None else 0.5 / self.score_noise**2
        return score + max(renyi(run, order) / order for order in self.orders)

    def of_candidates(self, runs: Iterable[SampledGaussian]) -> Self:
        """The same with the ρ that these candidates really have."""
        return replace(self, rho=max(map(self.rho_of, runs)))

    def count_law(self) -> NDArray[np.float64]:
        """P(K = k) for k = 1, 2, … ∝ (1 − γ)ᵏ·Γ(k + η) / k!, as far as float64 tells it from 0."""
        counts = np.arange(1, 1000 * math.ceil(self.mean))
        weights = gammaln(counts + self.shape) - gammaln(counts + 1)

        def law(log_gamma: float) -> NDArray[np.float64]:
            logs = weights + counts * math.log1p(-math.exp(log_gamma))
            return (terms := np.exp(logs - logs.max())) / terms.sum()

        return law(brentq(lambda at: law(at) @ counts - self.mean, -20, -1e-12, xtol=1e-14))

    def draw_count(self, rng: np.random.Generator) -> int:
        law = self.count_law()
        return 1 + int(rng.choice(len(law), p=law))

    @cached_property
    def _curve(self) -> dict[float, float]:
        """ε(α) at each order."""
        event = dp.dp_event.RepeatAndSelectDpEvent(dp.ZCDpEvent(self.rho), self.mean, self.shape)
        curve = dp.rdp.RdpAccountant(self.orders).compose(event).rdp
        return dict(zip(self.orders, curve, strict=True))
