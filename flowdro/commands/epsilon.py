"""`flowdro epsilon`: what one run of DP-SGD costs, or the noise that a budget calls for."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

from flowdro.base.errors import InputError
from flowdro.base.progress import ProgressListener
from flowdro.base.rounding import ceiling, rounded_up
from flowdro.reporting.summary import Summary


@dataclass
class EpsilonConfig:
    """Compute ε of one run of DP-SGD or DP-Adam, or the least noise that keeps a given ε.

    Attributes:
        n: The number of training records.
        lot_size: The records in a step, or with Poisson lots their expected number.
        sampling: How lots are drawn. It has no default, because it can double the answer.
        epochs: Stands for epochs · round(n / lot_size) steps.
        steps: The number of updates, instead of epochs.
        noise_multiplier: σ: the noise, in units of the sensitivity.
        target_epsilon: Instead of a noise multiplier, the ε for which to find one.
        delta: The δ of (ε, δ)-differential privacy.
        order: Instead of δ, the order of Rényi differential privacy.
    """

    n: int | None = None
    lot_size: int | None = None
    sampling: Literal["fixed", "poisson"] | None = None
    epochs: float | None = None
    steps: int | None = None
    noise_multiplier: float | None = None
    target_epsilon: float | None = None
    delta: float | None = None
    order: float | None = None


def epsilon(config: EpsilonConfig, listener: ProgressListener) -> Summary:
    """The answer, with all that it assumes."""
    run: dict[str, Any] = dict(vars(config))
    noise, target = run.pop("noise_multiplier"), run.pop("target_epsilon")
    if missing := [f"--{key}" for key in ("n", "lot_size", "sampling") if run[key] is None]:
        raise InputError(f"give {' and '.join(missing)}. flowdro epsilon --help says what each is.")
    if (noise is None) == (target is None):
        raise InputError("give either --noise_multiplier or --target_epsilon, and not both.")

    from flowdro.api import accounting
    from flowdro.privacy.dp.sampling import SAMPLINGS

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if noise is None:
            # The ε that is shown must be that of the noise that is shown.
            noise = ceiling(accounting.noise_multiplier(epsilon=target, **run))
        cost = accounting.epsilon(noise_multiplier=noise, **run)
    kind = f"δ = {config.delta:g}" if config.order is None else f"Rényi order {config.order:g}"
    headline = f"ε = {rounded_up(cost)} at {kind}, with noise_multiplier {noise:g}."
    notes = [f"Warning: {w.message}" for w in caught if w.category is UserWarning][:1]
    neighbours = SAMPLINGS[run["sampling"]].neighbours
    notes.append(f"This is for one run with {config.sampling} lots, and for {neighbours}.")
    return Summary(headline, notes=notes)
