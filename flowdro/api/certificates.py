"""`flowdro.certify`: an accuracy below which no shift within a radius takes a classifier."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from torch import Tensor

from flowdro.api.assess import assess
from flowdro.api.problems import AnyBounds
from flowdro.base.checks import as_number, check_positive
from flowdro.base.errors import InputError
from flowdro.bounds.certified_error import population_accuracy
from flowdro.bounds.config import CertificateConfig


@dataclass(frozen=True)
class Certified:
    """What `certify` has proved.

    Attributes:
        accuracy: No shift of these samples within the radius leads below it.
        population_accuracy: The same for the distribution that they were drawn from independently,
            with the confidence that was asked for.
        attacked_accuracy: The lowest that was found, so that the truth lies between the two.
        radii: For each sample, a distance within which its class stays; 0 if it is wrong already.
            Beyond the reach of the budget, a radius may be understated.
        method: The certificate: `linear`, `trees`, `bound-propagation` or `lipschitz`.
        rules: For a table, the rules and units of its columns, under which all this holds.
    """

    accuracy: float
    population_accuracy: float
    attacked_accuracy: float
    radii: Tensor = field(repr=False)
    method: str
    rules: pd.DataFrame | None = field(default=None, repr=False)


def certify(
    model: Any,
    data: Any,
    *,
    radius: float,
    bounds: AnyBounds | None = None,
    columns: Mapping[Any, Any] | None = None,
    confidence: float = 0.95,
    seconds: float | None = None,
    train: Any = None,
    threshold: float | None = None,
    positive: Any = None,
) -> Certified:
    """Bound a classifier's accuracy from below, under every shift with W₂ distance ≤ `radius`.

    This is a view of `assess`. Its attacks show where the proof can stop, and check it.

    Args:
        model: A linear model, a tree ensemble, perhaps behind one-hot and scaling steps, or an
            `nn.Sequential` of usual layers. Any other is refused, with the reason.
        data: As for `assess`, as are `bounds`, `columns`, `train`, `threshold` and `positive`.
        confidence: That of `population_accuracy`.
        seconds: A limit on the proof's work, in about the seconds of one thread. It can only
            loosen the bound.
    """
    radius = as_number("radius", radius)
    CertificateConfig(confidence=confidence).check()
    if seconds is not None:
        check_positive(seconds=seconds)
    result = assess(
        model,
        data,
        radius=radius,
        train=train,
        shifts=["any"],
        threshold=threshold,
        positive=positive,
        columns=columns,
        bounds=bounds,
        loss="cross-entropy",
        prove=True,
        seconds=seconds or math.inf,
    )
    bracket = result.worst_shifts["any"].details.bracket
    certification = bracket.certification
    if certification is None or result.certified is None:
        raise InputError(f"no certificate suits this model, since {bracket.reason}.")
    if certification.is_cut_short:
        warnings.warn("the certificate ran out of time, so its bound is loose.", stacklevel=2)
    return Certified(
        result.certified,
        population_accuracy(certification.radii, radius, confidence),
        result.worst,
        result.problem.as_given(certification.radii),
        certification.method,
        result.rules,
    )
