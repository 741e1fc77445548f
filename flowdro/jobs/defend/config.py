"""The settings of robust training, and all that can be checked before torch is imported."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from flowdro.attacks.config import EvaluationConfig
from flowdro.base.checks import check_positive
from flowdro.base.errors import InputError
from flowdro.bounds.config import CertificateConfig
from flowdro.defences.config import LipschitzConfig, RobustConfig
from flowdro.defences.registry import DEFENCES
from flowdro.flows.config import FlowConfig
from flowdro.jobs.experiment.config import ExperimentConfig


@dataclass
class DefendConfig(ExperimentConfig):
    """Train a model against the worst distribution, beside baselines, and attack each afresh.

    Attributes:
        radius: The W2 distance to train against: in pixel values from 0 to 1, in standard
            deviations for a table, and otherwise in the data's own units.
        attack_radius: The distance of the fresh attacks, or a list of them. By default, `radius`.
        defences: What to train against, each from the same start: any of erm (nothing), flow,
            guided-flow, wrm and pgd; and lipschitz, a new network that trains at `attack_radius`.
        radius_factors: For some defences, the multiple of `radius` at which each trains.
        objective: What the fresh attacks maximise. By default, `error` for classes and otherwise
            `risk`, the mean loss.
    """

    ALTERNATIVES: ClassVar = (("robust.steps", "robust.epochs"), ("flow.steps", "flow.epochs"))

    radius: float | None = None
    attack_radius: list[float] | None = None
    defences: list[str] = field(default_factory=DEFENCES.defaults)
    objective: Literal["risk", "error"] | None = None
    radius_factors: dict[str, float] = field(default_factory=dict)
    robust: RobustConfig = field(default_factory=RobustConfig)
    flow: FlowConfig = field(default_factory=FlowConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    lipschitz: LipschitzConfig = field(default_factory=LipschitzConfig)
    certificate: CertificateConfig = field(default_factory=CertificateConfig)

    @property
    def train_radius(self) -> float:
        """`radius`, which has no default because it is in the data's units."""
        if self.radius is None:
            raise InputError("say how far the data may move in training, with --radius.")
        return self.radius

    def radius_of(self, defence: str) -> float:
        """The distance at which one defence trains."""
        radius = self.attack_radii[-1] if DEFENCES[defence].own_network else self.train_radius
        return radius * self.radius_factors.get(defence, 1)

    @property
    def attack_radii(self) -> list[float]:
        """The distances of the fresh attacks, from the least to the greatest."""
        return sorted(set(self.attack_radius or [self.train_radius]))

    def check(self) -> None:
        """Refuse whatever can be found wrong without reading data or importing torch."""
        super().check()
        for group in (self.robust, self.flow, self.evaluation, self.lipschitz, self.certificate):
            group.check()
        check_positive(radius=self.train_radius)
        for radius in self.attack_radii:
            check_positive(attack_radius=radius)
        for defence in [*self.defences, *self.radius_factors]:
            DEFENCES.check(defence)
            check_positive(radius_factors=self.radius_factors.get(defence, 1))
        if not self.defences or len(set(self.defences)) < len(self.defences):
            raise InputError(
                f"defences is {self.defences}; name some of {', '.join(DEFENCES)}, once each."
            )
        if not self.evaluation.methods:
            raise InputError(
                "evaluation.methods is empty, and a model can beat every flow without being "
                "robust. Keep a per-sample attack, best of all flow+refine."
            )
