"""`flowdro.epsilon` and its inverse. Neither imports torch."""

import warnings
from collections.abc import Callable

from flowdro.base.errors import InputError
from flowdro.privacy.dp import accounting
from flowdro.privacy.dp.sampled_gaussian import SampledGaussian, steps_in


def epsilon(
    *,
    n: int,
    lot_size: int,
    noise_multiplier: float,
    sampling: str,
    steps: int | None = None,
    epochs: float | None = None,
    delta: float | None = None,
    order: float | None = None,
) -> float:
    """The privacy cost of one run of DP-SGD or DP-Adam.

    Args:
        n: The number of training records.
        lot_size: The size of a lot, or with Poisson lots its expected size.
        noise_multiplier: σ: the noise on a lot's gradient sum, in units of its sensitivity.
        sampling: `"fixed"` or `"poisson"`. It has no default, because it can double the answer.
        steps: The number of updates. Give this or `epochs`.
        epochs: Stands for epochs · round(n / lot_size) steps.
        delta: The δ of (ε, δ)-differential privacy. Give this or `order`.
        order: The order α of (α, ε)-Rényi differential privacy.

    >>> round(epsilon(n=30956, lot_size=32, epochs=2, noise_multiplier=1, delta=1e-5,
    ...               sampling="fixed"), 3)
    0.745
    """
    run = SampledGaussian(
        n, lot_size, _steps(steps, epochs, n, lot_size), noise_multiplier, sampling
    )
    return _cost(n, delta, order)(run)


def noise_multiplier(
    *,
    n: int,
    lot_size: int,
    epsilon: float,
    sampling: str,
    steps: int | None = None,
    epochs: float | None = None,
    delta: float | None = None,
    order: float | None = None,
) -> float:
    """The least noise multiplier, to within 0.1%, that keeps `flowdro.epsilon` to `epsilon`."""
    run = SampledGaussian(n, lot_size, _steps(steps, epochs, n, lot_size), 1.0, sampling)
    return accounting.calibrated(run, epsilon, _cost(n, delta, order)).noise_multiplier


def _steps(steps: int | None, epochs: float | None, n: int, lot_size: int) -> int:
    if steps is None and epochs is not None:
        return steps_in(epochs, n, lot_size)
    if steps is not None and epochs is None:
        return steps
    raise InputError("give the length of training as either steps or epochs, and not both.")


def _cost(n: int, delta: float | None, order: float | None) -> Callable[[SampledGaussian], float]:
    if delta is None and order is not None:
        return lambda run: accounting.renyi(run, order)
    if delta is not None and order is None:
        for warning in accounting.delta_warnings(delta, n):
            warnings.warn(warning, stacklevel=3)
        return lambda run: accounting.epsilon_bound(run, delta).epsilon
    raise InputError("give either delta, such as 1e-5, or a Rényi order, and not both.")
