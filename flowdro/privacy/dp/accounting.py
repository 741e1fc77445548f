"""The privacy accountant of DP-SGD, through dp-accounting.

Rényi divergences D_α add over steps, and give ε = min_α D_α + log(1 − 1/α) − log(αδ) / (α − 1).
For Poisson lots, composing the privacy loss distribution (PLD) is usually tighter.

References:
    Mironov (2017), Rényi Differential Privacy.
    Canonne, Kamath and Steinke (2020), The Discrete Gaussian for Differential Privacy.

Example:
    >>> run = SampledGaussian(30956, lot_size=32, steps=1934, noise_multiplier=1, sampling="fixed")
    >>> round(epsilon_bound(run, delta=1e-5).epsilon, 3)
    0.745
"""

import functools
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import numpy as np
from dp_accounting import pld, rdp
from scipy.optimize import brentq

from flowdro.base.checks import check_positive
from flowdro.base.errors import InputError
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian

ORDERS = sorted(rdp.rdp_privacy_accountant.DEFAULT_RDP_ORDERS)
_COARSE = [ORDERS.index(order) for order in (2, 4, 8, 16, 32, 63, 128, 256, 512, 1024)]

# A privacy loss distribution grows with ε and 1/σ, until it stalls or exhausts memory.
PLD_MAX_EPSILON = 50.0
PLD_MIN_NOISE = 0.4

NOISE_RANGE = (1e-2, 1e4)


class Bound(NamedTuple):
    """An upper bound on ε, and the accountant that proved it: "RDP" or "PLD"."""

    epsilon: float
    accountant: str


@functools.lru_cache(maxsize=4096)
def epsilon_bound(mechanism: SampledGaussian, delta: float) -> Bound:
    """The least ε for which an accountant proves the run (ε, δ)-differentially private."""
    check_delta(delta)
    bound = Bound(composed({mechanism: 1}, delta), "RDP")
    if (
        mechanism.scheme.has_loss_distribution
        and bound.epsilon <= PLD_MAX_EPSILON
        and mechanism.noise_multiplier >= PLD_MIN_NOISE
    ):
        step = _step_losses(replace(mechanism, steps=1), pld_interval(bound.epsilon))
        epsilon = step.self_compose(mechanism.steps).get_epsilon_for_delta(delta)
        # Both are upper bounds, and rounding makes PLD the looser one at very small ε or δ.
        return min(bound, Bound(float(epsilon), "PLD"))
    return bound


def pld_interval(epsilon: float) -> float:
    """The grid of a privacy loss distribution with about this ε. Nearby ε share one."""
    return 1e-4 * 2 ** math.floor(math.log2(max(1.0, epsilon)))


def renyi(mechanism: SampledGaussian, order: float) -> float:
    """The ε for which the run is (order, ε)-Rényi differentially private."""
    check_order(order)
    return _divergence(mechanism, order)


def composed(runs: Mapping[SampledGaussian, int], delta: float) -> float:
    """ε of publishing every one of several runs on the same records, each as often as given."""
    check_delta(delta)
    if len({mechanism.sampling for mechanism in runs}) > 1:
        raise InputError(
            "fixed and Poisson lots define neighbours differently, so their costs do not add. "
            "Use one sampling for every run."
        )

    def divergence(index: int) -> float:
        return sum(count * _divergence(run, ORDERS[index]) for run, count in runs.items())

    def epsilon(index: int) -> float:
        return float(rdp.compute_epsilon([ORDERS[index]], [divergence(index)], delta)[0])

    # Every order gives a valid bound and the bound has one valley, so a tenth of them suffice.
    best = 0
    for index in _COARSE:
        best = min(best, index, key=epsilon)
        if divergence(index) > 1.5 * epsilon(best):
            break
    low = max((index for index in _COARSE if index < best), default=-1) + 1
    high = min((index for index in _COARSE if index > best), default=len(ORDERS)) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if epsilon(middle) <= epsilon(middle + 1) else (middle + 1, high)
    return min(epsilon(best), epsilon(low))


def calibrated(
    mechanism: SampledGaussian, target: float, cost: Callable[[SampledGaussian], float]
) -> SampledGaussian:
    """`mechanism` with the least noise, to within 0.1%, whose `cost` is at most `target`."""
    check_positive(epsilon=target)
    excesses: dict[float, float] = {}

    def excess(log_noise: float) -> float:
        if log_noise not in excesses:
            epsilon = cost(replace(mechanism, noise_multiplier=math.exp(log_noise)))
            excesses[log_noise] = math.log(np.clip(epsilon / target, 1e-9, 1e9))
        return excesses[log_noise]

    # Walk from the present noise, in doubling strides, until the target lies between two points.
    least, most = map(math.log, NOISE_RANGE)
    here = math.log(mechanism.noise_multiplier)
    stride = 0.5 if excess(here) > 0 else -0.5
    while (there := min(max(here + stride, least), most)) != here:
        if (excess(there) > 0) != (excess(here) > 0):
            brentq(excess, here, there, xtol=5e-4)
            break
        here, stride = there, 2 * stride
    if min(excesses.values()) > 0:
        raise InputError(
            f"no noise multiplier up to {NOISE_RANGE[1]:g} brings ε down to {target:g}. "
            "Ask for a larger ε or δ, or train for fewer steps."
        )
    # The root itself may lie on the wrong side, so take the best point that was seen to be safe.
    safe = min(log_noise for log_noise, over in excesses.items() if over <= 0)
    return replace(mechanism, noise_multiplier=math.exp(safe))


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"delta is {delta}; give a probability between 0 and 1, such as 1e-5.")


def check_order(order: float) -> None:
    if not 1 < order <= max(ORDERS):
        raise InputError(f"the Rényi order is {order}; give one above 1 and up to {max(ORDERS)}.")


def default_delta(n: int) -> float:
    """0.1/n and at most 1e-5, rounded down to two digits."""
    return float(Context(2, ROUND_FLOOR).create_decimal(repr(min(1e-5, 0.1 / n))))


def delta_warnings(delta: float, n: int) -> list[str]:
    """A warning, if δ is so large that publishing a random record outright would meet it."""
    check_delta(delta)
    warning = (
        f"delta is {delta:g}, not below 1/n = {1 / n:.3g}: publishing one whole record at "
        "random would meet that guarantee. Use a delta well below 1/n."
    )
    return [warning] if delta >= 1 / n else []


@functools.lru_cache(maxsize=16)
def _step_losses(step: SampledGaussian, interval: float) -> Any:
    """The privacy loss distribution of one step with a Poisson lot."""
    return pld.privacy_loss_distribution.from_gaussian_mechanism(
        step.noise_multiplier,
        sampling_prob=step.lot_size / step.n,
        value_discretization_interval=interval,
    )


def _divergence(mechanism: SampledGaussian, order: float) -> float:
    return mechanism.steps * _step_divergence(replace(mechanism, steps=1), order)


@functools.lru_cache(maxsize=1 << 16)
def _step_divergence(mechanism: SampledGaussian, order: float) -> float:
    # absl notes each order that it leaves out, and configures a root logger that has no handler.
    logger, placeholder = logging.getLogger("absl"), logging.NullHandler()
    was_disabled, logger.disabled = logger.disabled, True
    logging.root.addHandler(placeholder)
    try:
        accountant = rdp.RdpAccountant([order], mechanism.scheme.relation)
        (divergence,) = accountant.compose(mechanism.event()).rdp
    finally:
        logging.root.removeHandler(placeholder)
        logger.disabled = was_disabled
    # dp-accounting reads a divergence that rounding has made negative as ε = 0, which is no bound.
    return float(divergence) if divergence >= 0 else math.inf
