"""`flowdro.certify`: an accuracy below which no shift within a radius takes a classifier."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from flowdro.api.problems import AnyBounds
from flowdro.api.targets import attack_target
from flowdro.attacks.comparison import compare
from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.base.checks import check_non_negative, check_positive
from flowdro.base.errors import InputError
from flowdro.bounds.certification import certificate_for, certify_samples
from flowdro.bounds.certified_error import certified_accuracy, population_accuracy
from flowdro.bounds.config import CertificateConfig
from flowdro.models.backends import in_float32
from flowdro.models.trees import UnreadableError
from flowdro.training.devices import choose_device
from flowdro.training.isolation import isolated


@dataclass(frozen=True)
class Certified:
    """What `certify` has proved.

    Attributes:
        accuracy: No shift of these samples within the radius leads below it.
        population_accuracy: The same for the distribution that they were drawn from independently,
            with the confidence that was asked for.
        attacked_accuracy: The lowest that was found, so that the truth lies between the two.
        radii: For each sample, a distance within which no mistake lies; 0 if it is wrong already.
            Beyond what the budget could buy, a radius may be understated.
        method: The certificate: `linear`, `trees`, `bound-propagation` or `lipschitz`.
    """

    accuracy: float
    population_accuracy: float
    attacked_accuracy: float
    radii: Tensor = field(repr=False)
    method: str


@in_float32()
def certify(
    model: Any,
    data: Any,
    *,
    radius: float,
    bounds: AnyBounds | None = None,
    columns: Mapping[Any, Any] | None = None,
    confidence: float = 0.95,
    seconds: float | None = None,
) -> Certified:
    """Bound a classifier's accuracy from below, under every shift with W₂ distance ≤ `radius`.

    An attack runs first. It shows where the proof can stop, and checks it.

    Args:
        model: A linear model, a tree ensemble, perhaps behind one-hot and scaling steps, or an
            `nn.Sequential` of usual layers. Any other is refused, with the reason.
        data: As for `evaluate`, as are `bounds` and `columns`.
        confidence: That of `population_accuracy`.
        seconds: A limit on the time for the proof, which can only loosen the bound.
    """
    check_non_negative(radius=(radius := float(radius)))
    CertificateConfig(confidence=confidence).check()
    if seconds is not None:
        check_positive(seconds=seconds)
    with isolated(0, device := choose_device()):
        problem = attack_target(model, data, "cross-entropy", "error", bounds, columns, device)
        target = problem.target
        evaluator = AttackEvaluator(target, problem.objective, problem.test)
        try:
            certificate_for(target, evaluator.config.steps)
            methods = ["refine" if target.differentiable else "black-box"]
            attacks = compare(evaluator, {}, radius, methods=methods)
            found = certify_samples(evaluator, attacks.mistake_costs(), radius, seconds or math.inf)
        except UnreadableError as error:
            raise InputError(
                f"no certificate suits this model, since {error}. flowdro.evaluate can attack it."
            ) from None
        attacked = float(found.added_to(attacks, evaluator).strongest()["accuracy"])
    if found.is_cut_short:
        warnings.warn("the certificate ran out of time, so its bound is loose.", stacklevel=3)
    population = population_accuracy(found.radii, radius, confidence)
    return Certified(
        certified_accuracy(found.radii, radius), population, attacked, found.radii, found.method
    )
