"""One error from many noisy ones: their mean, a high quantile or the worst."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowdro.base.errors import InputError
from flowdro.privacy.pareto.space import Array, Settings

Statistic = str | float


def error_oracle(
    run: Callable[[Settings, Any], float],
    inputs: Sequence[Any] = (None,),
    *,
    replications: int = 1,
    over_runs: Statistic = "mean",
    over_inputs: Statistic = "mean",
) -> Callable[[Settings], float]:
    """An error oracle from `run(settings, input)`, which measures one random run on one input.

    Each summary is `"mean"`, `"worst"` or a quantile such as 0.9. The worst expected error over
    three data sets is `error_oracle(run, [a, b, c], replications=10, over_inputs="worst")`.
    """
    check_summary(over_runs)
    check_summary(over_inputs)
    if replications < 1 or not len(inputs):
        raise InputError("an error oracle needs at least one input and one replication.")

    def oracle(settings: Settings) -> float:
        errors = [[float(run(settings, one)) for _ in range(replications)] for one in inputs]
        return summarise(np.array(errors), over_runs, over_inputs)

    return oracle


def summarise(errors: Array, over_runs: Statistic, over_inputs: Statistic) -> float:
    """One error from many, of shape (inputs, replications): first over runs, then over inputs."""
    return float(_reduced(_reduced(errors, over_runs), over_inputs))


def check_summary(summary: Statistic) -> None:
    if summary not in ("mean", "worst") and (isinstance(summary, str) or not 0 < summary <= 1):
        raise InputError(
            f"cannot summarise errors by {summary!r}. Give mean, worst, or a quantile such as 0.9."
        )


def _reduced(errors: Array, summary: Statistic) -> Array:
    if summary == "mean":
        return errors.mean(axis=-1)
    # Interpolating between two runs would report a high quantile lower than it was seen to be.
    return np.quantile(errors, 1.0 if summary == "worst" else float(summary), -1, method="higher")
