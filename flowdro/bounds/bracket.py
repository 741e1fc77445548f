"""The proved side of a worst case: running a certificate, and what follows from it for a metric."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from flowdro.attacks.evaluator import AttackEvaluator
from flowdro.base.errors import UnreadableError
from flowdro.bounds.certification import Certification, certificate_for, certify_samples
from flowdro.bounds.certified_error import certified_options, population_accuracy
from flowdro.bounds.config import CertificateConfig
from flowdro.bounds.registry import CERTIFICATES
from flowdro.metrics.accuracy import Accuracy
from flowdro.metrics.base import Answers, Metric
from flowdro.metrics.options import Options


@dataclass(frozen=True)
class Bracket:
    """A model's `certification`, or else the `reason` why there is none.

    Attributes:
        clean: The model's answers for the unmoved samples.
        radius: The greatest at which the bound was worked out to be tight.
    """

    metric: Metric
    clean: Answers
    weights: Tensor | None
    radius: float
    confidence: float
    certification: Certification | None = None
    reason: str | None = None

    @classmethod
    def find(
        cls,
        evaluator: AttackEvaluator,
        clean: Answers,
        adversarial_costs: Tensor,
        radius: float,
        config: CertificateConfig,
        folder: Path | None,
        *,
        only_to_attack: bool = False,
    ) -> Self:
        """Certify, unless that is switched off. The radii are kept in `folder`.

        Args:
            adversarial_costs: Each sample's squared distance to its nearest known adversarial
                example.
            only_to_attack: Leave out a certificate that is slow and finds no such examples itself.
        """
        metric = evaluator.metric
        bracket = cls(metric, clean, evaluator.weights, radius, config.confidence)
        if not config.seconds:
            return replace(bracket, reason="it was switched off")
        if metric.reads != "predictions":
            reason = f"certificates prove decisions, and the {metric.label} depends on scores"
            return replace(bracket, reason=reason)
        path = None if folder is None else folder / "certified.safetensors"
        try:
            if only_to_attack:
                _, certificate = certificate_for(evaluator.target, evaluator.config.steps)
                if certificate.kind == "relaxation":
                    return replace(bracket, reason="none was asked for")
            certification = certify_samples(
                evaluator, adversarial_costs, radius, config.seconds, path, bracket._worth()
            )
        except UnreadableError as error:
            return replace(bracket, reason=str(error))
        if not metric.is_certifiable:
            reason = f"no bound on the {metric.label} follows from a certificate"
            return replace(bracket, certification=certification, reason=reason)
        return replace(bracket, certification=certification)

    def bound(self, radius: float) -> float | None:
        """The value of the metric that no shift of these samples within the radius passes."""
        return None if self._options is None else self._options.limit(radius)

    @property
    def population(self) -> float | None:
        """For the plain accuracy, the same for the samples' population, with the `confidence`."""
        is_plain = type(self.metric) is Accuracy and self.weights is None
        if self.certification is None or not is_plain:
            return None
        return population_accuracy(self.certification.radii, self.radius, self.confidence)

    def notes(self) -> Iterator[str]:
        """How the bound was proved, and what limits it."""
        if self.certification is None or self.reason is not None:
            return
        if self.certification.is_cut_short:
            yield (
                "The certificate was cut short, so its bound holds but is loose. Raise "
                "--certificate.seconds, or lower --evaluation.samples."
            )
        else:
            yield f"The bound is proved by {CERTIFICATES[self.certification.method].description}."
        if len(self.metric.classes) > 2 and self.metric.target_classes():
            yield (
                f"The bound on the {self.metric.label} is loose: it supposes that a sample which "
                "can change class takes the most harmful one."
            )
        if self.population:
            bound = self.metric.scale.written_bound(self.population)
            yield (
                "For the whole population, if the test samples are independent draws that the "
                f"model has not seen, the bound is {bound} with "
                f"{100 * self.confidence:g}% confidence."
            )

    @cached_property
    def _options(self) -> Options | None:
        if self.certification is None or self.reason is not None:
            return None
        return certified_options(self.metric, self.clean, self.certification.radii, self.weights)

    def _worth(self) -> Tensor | None:
        """Where a proof matters, and how much. Unless that is fixed, it matters everywhere."""
        if not self.metric.is_separable:
            return self.weights
        anywhere = torch.zeros(len(self.clean))
        return certified_options(self.metric, self.clean, anywhere, self.weights).gains()
